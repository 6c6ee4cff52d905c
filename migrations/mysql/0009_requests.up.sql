-- Idempotency keys. request_key is the SHA-256 of the scope and the key.
CREATE TABLE IF NOT EXISTS sqllock_requests (
    request_key  BINARY(32) NOT NULL PRIMARY KEY,
    payload_hash BINARY(32) NOT NULL,
    owner        VARBINARY(32) NOT NULL,
    state        VARBINARY(32) NOT NULL,
    result       LONGBLOB,
    expire_time  BIGINT NOT NULL,
    INDEX sqllock_requests_expire_time (expire_time)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
