-- Idempotency keys. request_key is the SHA-256 of the scope and the key.
CREATE TABLE IF NOT EXISTS sqllock_requests (
    request_key  BLOB NOT NULL PRIMARY KEY,
    payload_hash BLOB NOT NULL,
    owner        TEXT NOT NULL,
    state        TEXT NOT NULL,
    result       BLOB,
    expire_time  INTEGER NOT NULL
);

CREATE INDEX IF NOT EXISTS sqllock_requests_expire_time ON sqllock_requests (expire_time);
