-- Sessions are configured only when they are ours alone. Behind a transaction
-- pooler every statement has to be right under the application's defaults.

-- name: probe_version()
SELECT version(), true;

-- name: probe(pid)
-- transaction_read_only is on in recovery, and with default_transaction_read_only.
-- The lock table is shared, so one process takes an eighth of it at most.
SELECT pg_backend_pid() = :pid::bigint,
       current_setting('transaction_read_only')::boolean,
       current_setting('max_locks_per_transaction')::int * current_setting('max_connections')::int / 8,
       json_build_object(
           'default_transaction_isolation', current_setting('default_transaction_isolation'),
           'enable_bitmapscan', current_setting('enable_bitmapscan'),
           'enable_seqscan', current_setting('enable_seqscan'),
           'idle_session_timeout', current_setting('idle_session_timeout'),
           'jit', current_setting('jit'),
           'lock_timeout', current_setting('lock_timeout'),
           'plan_cache_mode', current_setting('plan_cache_mode'),
           'statement_timeout', current_setting('statement_timeout'))::text;

-- name: configure()
-- A plan made while a table was empty must still be good when it has grown.
-- A plain index scan also marks dead entries, which later scans then skip.
SET default_transaction_isolation = 'read committed';
SET enable_bitmapscan = off;
SET enable_seqscan = off;
SET idle_session_timeout = 0;
SET jit = off;
SET lock_timeout = 0;
SET plan_cache_mode = force_generic_plan;
SET statement_timeout = 0;

-- name: restore(settings)
-- NULL resets a setting, so that one the application never set follows the server's again.
SELECT CASE WHEN set_config(key, NULL, false) <> value THEN set_config(key, value, false) END
FROM json_each_text(:settings::text::json);

-- name: limit_idle(milliseconds, seconds)
SELECT set_config('idle_session_timeout', :milliseconds::bigint::text, false);

-- name: ping()
SELECT current_setting('transaction_read_only')::boolean, pg_backend_pid()::bigint;

-- name: clock()
SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint;

-- name: begin()
-- transaction_timeout, new in Postgres 17, cannot be renewed.
BEGIN ISOLATION LEVEL READ COMMITTED;
SELECT set_config('idle_in_transaction_session_timeout', '@milliseconds', true),
       set_config('statement_timeout', '0', true),
       set_config('lock_timeout', '0', true),
       CASE WHEN current_setting('transaction_timeout', true) <> '0' THEN set_config('transaction_timeout', '0', true) END,
       CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END;

-- name: end_session(id)
SELECT pg_terminate_backend(:id::int);

-- name: table_sets()
-- Each schema that has the tables. The last column says that "$user" leads a role
-- there: one of that name can log in, and has not been given a path without it.
SELECT current_user::text, current_setting('search_path'), coalesce(current_schema()::text, ''),
       n.nspname::text, n.nspname = ANY (current_schemas(false)),
       EXISTS (SELECT FROM pg_roles AS r
               WHERE r.rolname = n.nspname AND r.rolcanlogin AND has_schema_privilege(r.oid, n.oid, 'USAGE')
                 AND NOT EXISTS (SELECT FROM pg_db_role_setting AS s, unnest(s.setconfig) AS setting
                                 WHERE s.setrole = r.oid AND setting LIKE 'search_path=%' AND setting NOT LIKE '%$user%'
                                   AND s.setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))))
FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE c.relname = 'sqllock_locks' AND c.relkind IN ('r', 'p') AND c.relpersistence <> 't'
ORDER BY array_position(current_schemas(false), n.nspname), n.nspname;

-- name: schema_exists(identifier)
SELECT to_regnamespace(:identifier::text) IS NOT NULL;

-- name: create_schema()
CREATE SCHEMA IF NOT EXISTS @schema;
