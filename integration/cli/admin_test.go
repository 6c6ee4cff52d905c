package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

type heldLock struct {
	Namespace, Key, Strategy, Mode, Holder string
	Waiters                                int
}

func TestListAndRelease(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		h := newHost(t, tg)
		hostname, _ := os.Hostname()
		label := func(p *process) string { return fmt.Sprint(hostname, ":", p.PID()) }
		const key = "odd\x1b[31m\nkey"
		holder, reader := h.hold("--ttl", "4", key), h.hold("--namespace", "n", "-s", "r")
		waiter := h.start("run", key, "true")
		want := []heldLock{{"", key, tg.Strategy, "exclusive", label(holder), 1}, {"n", "r", tg.Strategy, "shared", label(reader), 0}}
		await.Until(t, "both are listed", func() bool { return slices.Equal(want, decode[[]heldLock](h, "ls")) })
		table := h.run(0, "ls").prints(`"odd\x1b[31m\nkey"`).out.String()
		require.NotContains(t, table, "\x1b")
		require.Equal(t, 3, strings.Count(table, "\n"))

		h.run(1, "release", "r").prints("nobody holds")
		if tg.Strategy == "advisory" {
			h.run(64, "release", key).prints("--force")
			h.run(0, "release", "--force", key)
		} else {
			h.run(0, "release", key)
		}
		holder.exits(75)
		waiter.exits(0)
		require.False(t, reader.Exited())

		if reader.Signal(syscall.SIGKILL); tg.Strategy != "uniquekey" { // its note outlives it
			await.Until(t, "nothing is listed", func() bool { return len(decode[[]heldLock](h, "ls")) == 0 })
		}
	})
}

func TestEvictedHolderIsFenced(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		lease, err := c.Locker(t).Acquire(t.Context(), "k")
		require.NoError(t, err)
		await.Until(t, "it is evicted", func() bool {
			evicted, err := admin.Release(t.Context(), c.Handle, admin.Eviction{Key: "k", Force: true})
			require.NoError(t, err)
			return len(evicted) == 1
		})
		rival := c.Locker(t)
		if tg.Strategy == "uniquekey" { // it has not heard
			_, err = rival.TryAcquire(t.Context(), "k")
			require.ErrorIs(t, err, lock.ErrBusy)
		}
		tx, err := c.Begin()
		require.NoError(t, err)
		// It ignores its context, whose end would also close the transaction's connection.
		require.ErrorIs(t, fence.Guard(context.WithoutCancel(lease.Context()), c.Handle, tx), lock.ErrLost)
		require.NoError(t, tx.Rollback())
		require.ErrorIs(t, lease.Release(t.Context()), lock.ErrLost)
		_, err = rival.Acquire(t.Context(), "k", lock.WithWait(patience/4)) // sooner than the TTL
		require.NoError(t, err)
	})
}

// A note that could not be withdrawn names a session that has gone on to another key.
func TestStaleNoteEndsNoSession(t *testing.T) {
	t.Parallel()
	tg := target.New(t, target.Pair{Strategy: "forupdate", Kind: servers.Postgres})
	h := newHost(t, tg)
	h.hold("b")
	await.Until(t, "it is listed", func() bool { return len(decode[[]heldLock](h, "ls")) == 1 })
	tg.Connect(t).MustExec(t, `INSERT INTO sqllock_locks
		SELECT overlay(lock_key PLACING 'a' FROM 1), owner, holder, acquire_time - 600000000, expire_time FROM sqllock_locks`)
	h.run(1, "release", "a").prints("nobody holds")
	h.run(1, "run", "-n", "b", "true")
}

func results(p *process) map[string]admin.Level {
	var findings []admin.Finding
	require.NoError(p.t, json.Unmarshal([]byte(p.out.String()), &findings))
	levels := map[string]admin.Level{}
	for _, f := range findings {
		levels[f.Check] = f.Level
	}
	return levels
}

func TestMigrateDoctorAndReap(t *testing.T) {
	t.Parallel()
	for _, pair := range target.Databases() {
		t.Run(string(pair.Kind), func(t *testing.T) {
			t.Parallel()
			tg := target.Empty(t, pair)
			h := newHost(t, tg)
			require.Equal(t, admin.Bad, results(h.run(1, "doctor", "--json"))["schema"])
			h.run(0, "migrate", "print").prints("CREATE TABLE IF NOT EXISTS sqllock_locks")
			h.run(0, "migrate", "up")
			status := decode[map[string]int](h, "migrate", "status")
			require.Equal(t, status["latest"], status["version"])

			want := map[string]admin.Level{"stored data": admin.Good}
			for check := range strings.FieldsSeq("version durability replica pooler settings schema rights uniquekey forupdate advisory txlock") {
				want[check] = admin.Good
			}
			switch pair.Kind {
			case servers.PgBouncer:
				want["pooler"], want["advisory"] = admin.Warning, admin.Refused
			case target.SQLite:
				want["forupdate"], want["advisory"] = admin.Refused, admin.Refused
				delete(want, "txlock")
			}
			require.Equal(t, want, results(h.run(0, "doctor", "--json")))

			c := tg.ForQueries().Connect(t)
			c.MustExec(t, "INSERT INTO sqllock_jobs VALUES (?, ?, 0, 0, 0, 0)", []byte("j"), []byte("x"))
			require.Equal(t, 1, decode[map[string]int](h, "reap")["sqllock_jobs"])
			if pair.Kind == servers.Postgres {
				c.MustExec(t, "ALTER DATABASE "+tg.Server.Name+" SET synchronous_commit = off")
				require.Equal(t, admin.Warning, results(h.run(0, "doctor", "--json"))["durability"])
				c.MustExec(t, "REVOKE DELETE ON sqllock_runs FROM current_user")
				require.Equal(t, admin.Bad, results(h.run(1, "doctor", "--json"))["rights"])
			}
			if pair.Kind == servers.PgBouncer {
				c.MustExec(t, "DROP FUNCTION sqllock_wait_advisory")
				require.Equal(t, admin.Bad, results(h.run(1, "doctor", "--json"))["schema"])
			}
			h.run(0, "migrate", "down").prints("version 0")
		})
	}
}

func TestDoctorOnAStandby(t *testing.T) {
	t.Parallel()
	primary := servers.Start(t, servers.Postgres)
	tg := target.On(t, "uniquekey", primary)
	tg.Server = tg.Server.Via(primary.StartReplica(t).Addr)
	levels := results(newHost(t, tg).run(1, "doctor", "--json"))
	require.Equal(t, []admin.Level{admin.Bad, admin.Refused, admin.Refused}, []admin.Level{levels["replica"], levels["uniquekey"], levels["advisory"]})
}

func TestGaleraNeedsAVouch(t *testing.T) {
	t.Parallel()
	h := newHost(t, target.Target{Pair: target.Pair{Strategy: "uniquekey", Kind: servers.MariaDB}, Server: servers.StartGalera(t).NewDatabase(t)})
	h.run(69, "migrate", "up").prints("--single-writer")
	h.run(0, "migrate", "up", "--single-writer")
	h.run(0, "run", "--single-writer", "k", "true")
}

// The first reader's note outlives it while the second holds the row.
func TestReleaseGoesPastADeadReader(t *testing.T) {
	target.Each(t, []target.Pair{{Strategy: "forupdate", Kind: servers.MySQL}, {Strategy: "forupdate", Kind: servers.MariaDB}}, func(t *testing.T, tg target.Target) {
		h := newHost(t, tg)
		var readers []*process
		for len(readers) < 2 {
			readers = append(readers, h.hold("-s", "k"))
			await.Until(t, "it is listed", func() bool { return len(decode[[]heldLock](h, "ls")) == len(readers) })
		}
		readers[0].Signal(syscall.SIGKILL)
		readers[0].status()
		h.run(0, "release", "k")
		readers[1].exits(75)
	})
}
