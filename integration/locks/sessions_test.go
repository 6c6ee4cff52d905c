package locks

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

func TestTerminatedSession(t *testing.T) {
	target.Each(t, target.Pairs(networked...), func(t *testing.T, tg target.Target) {
		l := tg.Connect(t).Locker(t)
		if tg.Strategy == "uniquekey" {
			lease := target.Acquire(t, l, "k", lock.WithTTL(shortTTL))
			observe(t, tg).terminateAll()
			requireBusyFor(t, shortTTL, tg.Connect(t).Locker(t), "k")
			require.NoError(t, lease.Release(t.Context()))
			return
		}
		lease := target.Acquire(t, l, "k", lock.WithTTL(10*patience)) // so that only a heartbeat can tell
		observe(t, tg).terminateAll()
		requireLost(t, lease)
		target.Acquire(t, l, "k")
	})
}

// The holder's session is idle, and the waiter's busy, for longer than the server allows.
func TestServerTimeoutsEndNeitherAHoldNorAWait(t *testing.T) {
	limits := map[servers.Kind]map[string]string{
		servers.Postgres: {"statement_timeout": "800", "lock_timeout": "50", "idle_in_transaction_session_timeout": "200", "idle_session_timeout": "1000"},
		servers.MySQL:    {"max_execution_time": "800", "innodb_lock_wait_timeout": "1", "wait_timeout": "1"},
		servers.MariaDB:  {"max_statement_time": "0.8", "innodb_lock_wait_timeout": "0", "wait_timeout": "1"},
	}
	target.Each(t, target.Pairs(direct...), func(t *testing.T, tg target.Target) {
		for name, value := range limits[tg.Kind] {
			tg.Server = tg.Server.With(name, value)
		}
		lease := target.Acquire(t, tg.Connect(t).Locker(t), "k")
		requireBusyFor(t, shortTTL, tg.Connect(t).Locker(t), "k")
		require.NoError(t, lease.Release(t.Context()))
	})
}

func TestDatabasesOfOneServerDoNotShareLocks(t *testing.T) {
	target.Each(t, only(target.Pairs(direct...), "advisory"), func(t *testing.T, tg target.Target) {
		target.Acquire(t, tg.Connect(t).Locker(t), "k")
		require.NoError(t, target.New(t, tg.Pair).Connect(t).Locker(t).TryDo(t.Context(), "k", target.Nothing))
	})
}
