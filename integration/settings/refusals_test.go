package settings

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/txlock"
)

// eachLock takes every kind of lock, each as a pool's first use, and returns the errors.
func eachLock(t *testing.T, tg target.Target, opts ...sqldb.Option) map[string]error {
	ctx, errs := t.Context(), map[string]error{}
	opts = append(opts, sqldb.WithoutReaper())
	for _, tg.Strategy = range dburl.Strategies {
		errs[tg.Strategy] = tg.Connect(t, opts...).Locker(t).TryDo(ctx, "k", target.Nothing)
	}
	errs["txlock"] = txlock.Do(ctx, tg.Connect(t, opts...).Handle, "k", target.NothingIn)
	errs["guard"] = target.Client{Driver: memory.New()}.Locker(t).Do(ctx, "k", func(ctx context.Context) error {
		return fence.Do(ctx, tg.Connect(t, opts...).Handle, func(context.Context, *sql.Tx) error { return nil })
	})
	return errs
}

func requireRefused(t *testing.T, tg target.Target, check, cause string) {
	t.Helper()
	for name, err := range eachLock(t, tg, sqldb.SingleWriter()) {
		assert.ErrorIs(t, err, lock.ErrUnsupported, name)
		assert.ErrorContains(t, err, cause, name)
	}
	requireFinding(t, diagnose(t, tg), check, admin.Bad, cause)
}

func TestPostgresTurnsReadOnly(t *testing.T) {
	t.Parallel()
	tg := target.On(t, "advisory", servers.Start(t, servers.Postgres))
	l := tg.Connect(t, sqldb.WithoutReaper()).Locker(t)
	lease, err := l.Acquire(t.Context(), "held")
	require.NoError(t, err)
	// These keep their sessions, so their later tries meet no probe.
	tries := map[string]func(*lock.Locker) error{
		"one":     func(l *lock.Locker) error { return l.TryDo(t.Context(), "k", target.Nothing) },
		"several": func(l *lock.Locker) error { return l.DoAll(t.Context(), []string{"a", "b", "c"}, target.Nothing) },
	}
	warm := map[string]*lock.Locker{}
	for name := range tries {
		warm[name] = tg.Connect(t, sqldb.WithoutReaper()).Locker(t)
		_, err = warm[name].Acquire(t.Context(), name)
		require.NoError(t, err)
	}

	watcher := tg.Connect(t)
	require.NoError(t, watcher.Ping())
	asAdmin(t, tg, "ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()")
	await.Until(t, "sessions are read-only", func() bool {
		return watcher.Int(t, "SELECT current_setting('transaction_read_only')::bool::int") == 1
	})
	// The postmaster signals every session in one loop, and is done when it accepts another.
	require.NoError(t, tg.Connect(t).Ping())
	for name, try := range tries {
		assert.ErrorIs(t, try(warm[name]), lock.ErrUnsupported, name)
	}
	await.Value(t, lease.Context().Done())
	require.ErrorIs(t, context.Cause(lease.Context()), lock.ErrLost)
	requireRefused(t, tg, "replica", "default_transaction_read_only")
}

func TestPostgresLookalikes(t *testing.T) {
	t.Parallel()
	tg := target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres})
	asAdmin(t, tg, "ALTER DATABASE "+tg.Server.Name+" SET search_path = public, pg_catalog")
	for product, version := range map[string]string{
		"CockroachDB": "CockroachDB CCL v25.4.1 (x86_64-pc-linux-gnu, built 2025/12/16 19:50:28, go1.23.12)",
		"YugabyteDB":  "PostgreSQL 11.2-YB-2.13.1.0-b0 on x86_64-pc-linux-gnu, compiled by clang version 12.0.1, 64-bit",
	} {
		asAdmin(t, tg, "CREATE OR REPLACE FUNCTION public.version() RETURNS text LANGUAGE sql RETURN '"+version+"'")
		requireRefused(t, tg, "version", "is "+product)
	}
}

// refusedAtStart needs a server to restart.
func refusedAtStart(t *testing.T, s *servers.Server) {
	tg := target.On(t, "uniquekey", s)
	if s.Kind == servers.MariaDB { // MySQL's version cannot be set
		for product, version := range map[string]string{"TiDB": "8.0.11-TiDB-v8.5.6", "Vitess": "8.0.31-Vitess"} {
			s.RestartWith("--version=" + version)
			requireRefused(t, tg, "version", "is "+product)
		}
	}
	s.Shutdown() // a read-only InnoDB cannot recover from a crash
	s.RestartWith("--innodb-read-only", "--skip-log-bin", "--loose-gtid-mode=OFF")
	requireRefused(t, tg, "replica", "innodb_read_only")
}

// InnoDB's row locks are what forupdate and txlock stand on.
func TestDoctorFindsTwoHolders(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		asAdmin(t, tg,
			"ALTER TABLE sqllock_anchors MODIFY lock_key VARBINARY(900) NOT NULL, ENGINE = MyISAM",
			"ALTER TABLE sqllock_locks MODIFY lock_key VARBINARY(900) NOT NULL, ENGINE = MyISAM",
			"ALTER TABLE sqllock_fences MODIFY lock_key VARBINARY(900) NOT NULL, ENGINE = MyISAM")
		findings := diagnose(t, tg)
		requireFinding(t, findings, "forupdate", admin.Bad, "two sessions")
		requireFinding(t, findings, "txlock", admin.Bad, "two sessions")
		requireFinding(t, findings, "settings", admin.Bad, "ALTER TABLE sqllock_anchors ENGINE = InnoDB")
		requireFinding(t, findings, "advisory", admin.Good, "")
	})
}

func TestDoctorFindsTwoAdvisoryHolders(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		asAdmin(t, tg, "ALTER DATABASE "+tg.Server.Name+" SET search_path = public, pg_catalog",
			"CREATE FUNCTION public.pg_try_advisory_lock(bigint) RETURNS boolean LANGUAGE sql RETURN true",
			"CREATE FUNCTION public.pg_advisory_unlock(bigint) RETURNS boolean LANGUAGE sql RETURN true")
		requireFinding(t, diagnose(t, tg), "advisory", admin.Bad, "two sessions")
	})
}
