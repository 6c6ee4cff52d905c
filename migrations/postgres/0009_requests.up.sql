-- Idempotency keys. request_key is the SHA-256 of the scope and the key.
CREATE TABLE IF NOT EXISTS sqllock_requests (
    request_key  bytea NOT NULL PRIMARY KEY,
    payload_hash bytea NOT NULL,
    owner        text NOT NULL,
    state        text NOT NULL,
    result       bytea,
    expire_time  bigint NOT NULL
);

CREATE INDEX IF NOT EXISTS sqllock_requests_expire_time ON sqllock_requests (expire_time);
