package locks

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

// The cases take turns on one private server, which is slow to start.
func TestFailingServer(t *testing.T) {
	t.Parallel()
	for _, kind := range direct {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := servers.Start(t, kind)
			tg := target.On(t, "", s)
			t.Run("crash", func(t *testing.T) { crash(t, s, tg) })
			if kind == servers.Postgres {
				t.Run("standby", func(t *testing.T) { standby(t, s, tg) })
			} else {
				t.Run("demotion", func(t *testing.T) { demotion(t, s, tg) })
			}
		})
	}
}

// lockers returns a locker on a pool of its own for each strategy.
func lockers(t *testing.T, tg target.Target, opts ...sqldb.Option) map[string]*lock.Locker {
	all := map[string]*lock.Locker{}
	for _, tg.Strategy = range dburl.Strategies {
		all[tg.Strategy] = tg.Connect(t, opts...).Locker(t, lock.WithTTL(10*time.Minute))
	}
	return all
}

func crash(t *testing.T, s *servers.Server, tg target.Target) {
	// With the counter ahead of the clock, only its durability keeps tokens rising.
	token := time.Now().Add(time.Hour).UnixMicro()
	tg.Strategy = "uniquekey"
	tg.Connect(t).MustExec(t, "INSERT INTO sqllock_counters (name, value) VALUES ('token', ?)", token)
	if tg.Kind == servers.Postgres {
		tg.Server = tg.Server.With("synchronous_commit", "off")
	}
	all, rivals := lockers(t, tg), lockers(t, tg)
	drawWithEach := func() {
		for _, l := range all {
			// A crash may undo the last release, and the key is then taken until its TTL is up.
			lease := target.Acquire(t, l, "tokens", lock.WithTTL(10*time.Second))
			token = requireTokenAbove(t, lease, token)
			require.NoError(t, lease.Release(t.Context()))
		}
	}
	held := map[string]*lock.Lease{}
	for strategy, l := range all {
		held[strategy] = target.Acquire(t, l, "held")
	}
	drawWithEach()

	s.Kill()
	for _, l := range all {
		requireOnly(t, l.TryDo(t.Context(), "other", target.Nothing), lock.ErrUnavailable)
		requireOnly(t, l.Do(t.Context(), "other", target.Nothing), lock.ErrUnavailable)
	}
	requireLost(t, held["forupdate"])
	requireLost(t, held["advisory"])

	s.Restart()
	drawWithEach()
	requireBusy(t, rivals["uniquekey"], "held")
	require.NoError(t, held["uniquekey"].Release(t.Context()))
	for _, l := range rivals {
		require.NoError(t, l.TryDo(t.Context(), "held", target.Nothing))
	}
}

func requireReadOnly(t *testing.T, err error) {
	t.Helper()
	requireOnly(t, err, lock.ErrUnsupported)
	require.ErrorContains(t, err, "connect to the primary")
}

func standby(t *testing.T, s *servers.Server, tg target.Target) {
	tg.Server = tg.Server.Via(s.StartReplica(t).Addr)
	for _, l := range lockers(t, tg, sqldb.WithoutReaper()) {
		requireReadOnly(t, l.Do(t.Context(), "k", target.Nothing))
	}
}

// A MySQL primary becomes a replica without dropping its sessions, while the
// new primary grants the same keys.
func demotion(t *testing.T, s *servers.Server, tg target.Target) {
	holders, busy := lockers(t, tg, sqldb.WithoutReaper()), lockers(t, tg, sqldb.WithoutReaper())
	held := []*lock.Lease{
		target.Acquire(t, holders["uniquekey"], "held", lock.WithTTL(shortTTL)),
		target.Acquire(t, holders["forupdate"], "held"),
		target.Acquire(t, holders["advisory"], "held"),
	}
	// Holds too short for a heartbeat, on connections that never fall idle.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var loops []<-chan error
	for _, l := range busy {
		require.NoError(t, l.Do(ctx, "short", target.Nothing))
		loops = append(loops, await.Go(func() (err error) {
			for err == nil || errors.Is(err, lock.ErrLost) {
				err = l.Do(ctx, "short", target.Nothing)
			}
			return err
		}))
	}

	_, err := s.Admin().Open(t).ExecContext(t.Context(), "SET GLOBAL read_only = ON")
	require.NoError(t, err)
	for _, loop := range loops {
		requireReadOnly(t, await.Value(t, loop))
	}
	for _, lease := range held {
		requireLost(t, lease)
	}
	for _, l := range lockers(t, tg, sqldb.WithoutReaper()) {
		requireReadOnly(t, l.Do(t.Context(), "k", target.Nothing))
	}
}
