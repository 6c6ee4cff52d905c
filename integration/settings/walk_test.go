package settings

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/reaper"
)

// Settings that must simply work are tried several at a time, to keep the walk short.

func TestPostgresSettings(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{
		"timeouts": {"statement_timeout = '1s'", "lock_timeout = '500ms'", "idle_session_timeout = '1s'", "idle_in_transaction_session_timeout = '5s'"},
		"serializable": {"default_transaction_isolation = serializable", "default_transaction_deferrable = on", "synchronous_commit = remote_apply",
			"row_security = off", "temp_file_limit = 0", "work_mem = '64kB'", "plan_cache_mode = force_custom_plan"},
		"formats": {"default_transaction_isolation = 'repeatable read'", "bytea_output = escape", "DateStyle = 'German'", "TimeZone = 'Pacific/Chatham'",
			"array_nulls = off", "backslash_quote = off", "transform_null_equals = on", "plpgsql.extra_errors = 'all'", "plpgsql.variable_conflict = use_column"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tg := target.Empty(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres})
			for _, setting := range settings {
				asAdmin(t, tg, "ALTER DATABASE "+tg.Server.Name+" SET "+setting)
			}
			if name == "timeouts" && tg.Connect(t).Int(t, "SHOW server_version_num") >= 170000 {
				asAdmin(t, tg, "ALTER DATABASE "+tg.Server.Name+" SET transaction_timeout = '5s'")
			}
			// Logical replication refuses to update a table without a key.
			asAdmin(t, tg, "CREATE PUBLICATION everything FOR ALL TABLES")
			requireWorks(t, tg.Migrated(t))
		})
	}
}

func TestPostgresLeastRights(t *testing.T) {
	t.Parallel()
	tg := target.Empty(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres})
	user, owner := tg.Server.Name, tg
	owner.Server = tg.Server.Admin()
	asAdmin(t, tg, "ALTER DATABASE "+user+" OWNER TO CURRENT_USER", "REVOKE ALL ON DATABASE "+user+" FROM PUBLIC",
		"REVOKE ALL ON SCHEMA public FROM PUBLIC", "ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC")
	owner.Migrated(t)
	asAdmin(t, tg, "GRANT CONNECT ON DATABASE "+user+" TO "+user, "GRANT USAGE ON SCHEMA public TO "+user,
		"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO "+user)

	requireFinding(t, diagnose(t, tg), "rights", admin.Bad, "GRANT EXECUTE ON FUNCTION sqllock_wait_advisory")
	failures := exercise(t, tg)
	require.NotEmpty(t, failures)
	for name, err := range failures {
		assert.ErrorContains(t, err, "EXECUTE", name)
	}

	asAdmin(t, tg, "GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA public TO "+user)
	requireWorks(t, tg.Migrated(t))

	asAdmin(t, tg, "REVOKE EXECUTE ON FUNCTION pg_advisory_lock(bigint) FROM PUBLIC")
	requireFinding(t, diagnose(t, tg), "rights", admin.Bad, "GRANT EXECUTE ON FUNCTION pg_advisory_lock(bigint)")
}

func TestMySQLLeastRights(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		asAdmin(t, tg, fmt.Sprintf("REVOKE ALL ON %[1]s.* FROM %[1]s", tg.Server.Name),
			fmt.Sprintf("GRANT SELECT, INSERT, UPDATE, DELETE ON %[1]s.* TO %[1]s", tg.Server.Name))
		requireWorks(t, tg.Migrated(t))
	})
}

// setGlobal changes settings for new sessions, until the test's cleanup.
func setGlobal(t *testing.T, tg target.Target, settings ...string) {
	t.Helper()
	db := tg.Server.Admin().Open(t)
	db.SetMaxOpenConns(1) // one session, which keeps the old values and is older than the new ones
	for i, setting := range settings {
		name, _, _ := strings.Cut(setting, " ")
		_, err := db.Exec(fmt.Sprintf("SET @old%d = @@GLOBAL.%s, GLOBAL %s", i, name, setting))
		require.NoError(t, err, setting)
		t.Cleanup(func() {
			_, err := db.Exec(fmt.Sprintf("SET GLOBAL %s = @old%d", name, i))
			assert.NoError(t, err, setting)
		})
	}
}

func TestMySQLSettings(t *testing.T)   { walk(t, servers.MySQL) }
func TestMariaDBSettings(t *testing.T) { walk(t, servers.MariaDB) }

func walk(t *testing.T, kind servers.Kind) {
	t.Parallel()
	s := servers.Start(t, kind)
	pick := func(mysql, mariadb string) string {
		return map[servers.Kind]string{servers.MySQL: mysql, servers.MariaDB: mariadb}[kind]
	}
	isolation := pick("transaction_isolation", "tx_isolation")
	tg := target.On(t, "uniquekey", s)

	for name, settings := range map[string][]string{
		"safe updates": {"sql_safe_updates = ON", "sql_select_limit = 1", "max_join_size = 2", "binlog_format = MIXED",
			"sql_mode = 'ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES,NO_UNSIGNED_SUBTRACTION'", "default_storage_engine = MyISAM", "time_zone = '+12:45'"},
		"transactions": {"autocommit = OFF", isolation + " = 'SERIALIZABLE'", "binlog_format = ROW", "binlog_row_image = MINIMAL",
			"innodb_lock_wait_timeout = 1", "innodb_deadlock_detect = OFF", "max_allowed_packet = 1048576",
			pick("max_execution_time = 5000", "max_statement_time = 5.5"), pick("sql_require_primary_key = ON", "innodb_force_primary_key = ON")},
	} {
		t.Run(name, func(t *testing.T) {
			setGlobal(t, tg, settings...)
			requireWorks(t, target.On(t, "uniquekey", s))
		})
	}

	t.Run("small packets", func(t *testing.T) {
		setGlobal(t, tg, "max_allowed_packet = 1048576")
		smallPackets(t, target.On(t, "uniquekey", s))
	})

	for _, setting := range []string{"binlog_format = STATEMENT", "max_prepared_stmt_count = 0"} {
		name, _, _ := strings.Cut(setting, " ")
		t.Run(name, func(t *testing.T) {
			setGlobal(t, tg, setting)
			remedy := "set " + name
			requireFinding(t, diagnose(t, tg), "settings", admin.Bad, remedy)
			failures := exercise(t, tg)
			require.Contains(t, failures, "uniquekey")
			if name == "max_prepared_stmt_count" {
				delete(failures, "reaper") // the test's own statements may be the first to fail
			}
			for feature, err := range failures {
				assert.ErrorContains(t, err, remedy, feature)
			}
		})
	}

	t.Run("read-only transactions", func(t *testing.T) {
		setGlobal(t, tg, pick("transaction_read_only", "tx_read_only")+" = ON")
		requireRefused(t, tg, "replica", "transaction_read_only")
	})
	if kind == servers.MySQL {
		t.Run("offline_mode", func(t *testing.T) {
			setGlobal(t, tg, "offline_mode = ON")
			requireUnavailable(t, tg, "offline mode")
		})
	} else {
		t.Run("idle_transaction_timeout", func(t *testing.T) {
			setGlobal(t, tg, "idle_transaction_timeout = 600")
			requireFinding(t, diagnose(t, tg), "settings", admin.Warning, "idle_transaction_timeout")
		})
	}
	t.Run("at start", func(t *testing.T) { refusedAtStart(t, s) })
}

// A failure to restore them would only show as a connection that is never reused.
func TestSafeUpdatesAreHandedBack(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		for _, settings := range []string{"sql_safe_updates = 1", "sql_safe_updates = 1, sql_select_limit = 1000, max_join_size = 1000000"} {
			c := tg.Connect(t)
			c.SetMaxOpenConns(1)
			c.MustExec(t, "SET "+settings)
			state := func() (s string) {
				require.NoError(t, c.QueryRow("SELECT CONCAT_WS(' ', CONNECTION_ID(), @@sql_safe_updates, @@sql_select_limit, @@sql_big_selects, @@max_join_size)").Scan(&s))
				return s
			}
			before := state()
			_, err := reaper.Once(t.Context(), c.Handle)
			require.NoError(t, err)
			require.Equal(t, before, state())
		}
	})
}
