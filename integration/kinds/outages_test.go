package kinds

import (
	"context"
	"io"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/contrib/redisdriver"
	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
)

// outageLength outlasts a lease, and covers a tick.
const outageLength = ttl + time.Second

// An outage is a fault that passes.
type outage struct {
	tg          target.Target
	redis       redis.UniversalClient // holds the locks, if set
	begin, heal func()
	// mistake means that at the start the fault is taken for a wrong set-up.
	mistake bool
}

// forever is an election, a scheduler and a reaper on one handle.
type forever struct {
	election *election.Election
	ticks    atomic.Int64
	ended    chan error
}

func (o outage) start(t *testing.T) (f *forever, stop func()) {
	quiet := slog.New(slog.DiscardHandler)
	c := o.tg.Connect(t, sqldb.WithLogger(quiet))
	if o.redis != nil {
		c.Driver = redisdriver.New(o.redis)
	}
	l := c.Locker(t, lock.WithTTL(ttl), lock.WithLogger(quiet))
	e, err := election.New(c.Handle, l, "e")
	require.NoError(t, err)
	s, err := scheduler.New(c.Handle, l, scheduler.WithLogger(quiet))
	require.NoError(t, err)
	f = &forever{election: e, ended: make(chan error, 3)}
	require.NoError(t, s.Add("j", "* * * * * *", func(context.Context, scheduler.Run) error { f.ticks.Add(1); return nil }))

	ctx, cancel := context.WithCancel(t.Context())
	go func() { f.ended <- e.Run(ctx, nil) }()
	go func() { f.ended <- s.Run(ctx) }()
	go func() { f.ended <- reaper.Run(ctx, c.Handle, 200*time.Millisecond) }()
	return f, func() {
		cancel()
		for range cap(f.ended) {
			require.NoError(t, await.Value(t, f.ended))
		}
	}
}

// lasts requires that no loop ends for d.
func (f *forever) lasts(t *testing.T, d time.Duration) {
	t.Helper()
	select {
	case err := <-f.ended:
		require.FailNow(t, "a loop ended", "%v", err)
	case <-time.After(d):
	}
}

func (f *forever) works(t *testing.T, observer target.Client) {
	t.Helper()
	ticks := f.ticks.Load()
	observer.MustExec(t, "INSERT INTO sqllock_locks VALUES ('dead', '', '', 0, 1)")
	await.Until(t, "it leads, ticks and reaps", func() bool {
		f.lasts(t, time.Millisecond)
		return f.election.IsLeader(t.Context()) == nil && f.ticks.Load() > ticks &&
			observer.Int(t, "SELECT count(*) FROM sqllock_locks WHERE lock_key = 'dead'") == 0
	})
}

// ride begins the outage before the loops start, and again once they work.
func (o outage) ride(t *testing.T, observer target.Client) {
	if !o.mistake {
		o.begin()
	}
	f, stop := o.start(t)
	if !o.mistake {
		f.lasts(t, outageLength)
		o.heal()
	}
	f.works(t, observer)
	o.begin()
	f.lasts(t, outageLength)
	o.heal()
	f.works(t, observer)
	stop()
}

func asAdmin(t *testing.T, tg target.Target) target.Client {
	tg.Server = tg.Server.Admin()
	return tg.Connect(t)
}

func startRedis(t *testing.T) redis.UniversalClient {
	c := redis.NewClient(&redis.Options{Addr: servers.StartRedis(t).Addr})
	t.Cleanup(func() { c.Close() })
	return c
}

// refuseLogins answers each login as Neon's proxy and Supavisor do when they cannot reach Postgres.
func refuseLogins(t *testing.T) (addr string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				backend := pgproto3.NewBackend(conn, conn)
				if _, err := backend.ReceiveStartupMessage(); err == nil {
					backend.Send(&pgproto3.ErrorResponse{Severity: "FATAL", Code: "XX000", Message: "could not connect to the compute node"})
					_ = backend.Flush()
					_, _ = io.Copy(io.Discard, conn)
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func TestLoopsRideOutFaults(t *testing.T) {
	t.Parallel()
	run := func(name string, fn func(*testing.T)) { t.Run(name, func(t *testing.T) { t.Parallel(); fn(t) }) }
	postgres := target.Pair{Strategy: "uniquekey", Kind: servers.Postgres}

	for _, setting := range []string{"offline_mode", "read_only"} {
		run(setting, func(t *testing.T) {
			tg := target.On(t, "uniquekey", servers.Start(t, servers.MySQL))
			admin := asAdmin(t, tg)
			set := func(value string) func() { return func() { admin.MustExec(t, "SET GLOBAL "+setting+" = "+value) } }
			outage{tg: tg, begin: set("ON"), heal: set("OFF")}.ride(t, admin)
		})
	}
	run("XX000 at login", func(t *testing.T) {
		tg, refusing := target.New(t, postgres), refuseLogins(t)
		proxied, link := tg.Proxied(t)
		outage{tg: proxied, begin: func() { link.Retarget(refusing) }, heal: func() { link.Retarget(tg.Server.Addr) }}.ride(t, tg.Connect(t))
	})
	run("Redis is a replica", func(t *testing.T) {
		tg, r, nobody := target.New(t, postgres), startRedis(t), servers.FreePort(t)
		follow := func(host, port string) func() {
			return func() { require.NoError(t, r.Do(t.Context(), "REPLICAOF", host, port).Err()) }
		}
		outage{tg: tg, redis: r, begin: follow("127.0.0.1", nobody), heal: follow("NO", "ONE")}.ride(t, tg.Connect(t))
	})
	run("silent SQL with a Redis lock", func(t *testing.T) {
		tg := target.New(t, postgres)
		proxied, link := tg.Proxied(t)
		outage{tg: proxied, redis: startRedis(t), begin: link.Drop, heal: link.Heal}.ride(t, tg.Connect(t))
	})
	run("a table is being restored", func(t *testing.T) {
		tg := target.New(t, postgres)
		c := tg.Connect(t)
		rename := func(from, to string) func() { return func() { c.MustExec(t, "ALTER TABLE "+from+" RENAME TO "+to) } }
		outage{tg: tg, mistake: true, begin: rename("sqllock_locks", "away"), heal: rename("away", "sqllock_locks")}.ride(t, c)
	})
	run("rights are revoked", func(t *testing.T) {
		tg := target.Empty(t, postgres).Migrated(t)
		admin := asAdmin(t, tg)
		outage{
			tg:    tg,
			begin: func() { admin.MustExec(t, "REVOKE ALL ON sqllock_locks FROM "+tg.Server.User()) },
			heal:  func() { admin.MustExec(t, "GRANT ALL ON sqllock_locks TO "+tg.Server.User()) },
		}.ride(t, admin)
	})
}

// The lock is renewed in Redis, so nothing else would make the first candidate let go.
func TestCandidateWithSilentSQLMakesWay(t *testing.T) {
	t.Parallel()
	tg, r := target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres}), startRedis(t)
	proxied, link := tg.Proxied(t)
	onRedis := func(tg target.Target) *election.Election {
		c := tg.Connect(t)
		c.Driver = redisdriver.New(r)
		e, err := election.New(c.Handle, c.Locker(t, lock.WithTTL(ttl)), "e")
		require.NoError(t, err)
		return e
	}
	a, b := onRedis(proxied), onRedis(tg)
	link.Drop()
	ran := await.Go(func() error { return a.Run(t.Context(), nil) })
	await.Until(t, "it has the lock", func() bool { return r.Exists(t.Context(), "sqllock:sqllock:leader:e").Val() == 1 })
	ctx, cancel := context.WithTimeout(t.Context(), await.Patience)
	defer cancel()
	_, err := b.Campaign(ctx)
	require.NoError(t, err)
	require.Empty(t, ran)

	link.Heal()
	require.NoError(t, b.Resign(ctx))
	await.Until(t, "it leads", func() bool { return a.IsLeader(ctx) == nil })
	require.NoError(t, a.Resign(ctx))
	require.NoError(t, await.Value(t, ran))
}

func TestElectionEndsOnAMistake(t *testing.T) {
	t.Parallel()
	run := func(tg target.Target) error {
		return await.Value(t, await.Go(func() error { return candidate(t, tg, "a").Run(t.Context(), nil) }))
	}
	require.ErrorIs(t, run(target.Empty(t, target.Pair{Strategy: "uniquekey", Kind: target.SQLite})), sqldb.ErrNoSchema)
	require.ErrorIs(t, run(target.New(t, target.Pair{Strategy: "advisory", Kind: servers.PgBouncer})), lock.ErrUnsupported)
	unknown := target.Empty(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres})
	unknown.Server.Name += "_missing"
	require.ErrorContains(t, run(unknown), "does not exist")

	c := target.New(t, target.Pair{Strategy: "uniquekey", Kind: target.SQLite}).Connect(t)
	l := c.Locker(t)
	e, err := election.New(c.Handle, l, "e")
	require.NoError(t, err)
	require.NoError(t, l.Close(t.Context()))
	require.ErrorIs(t, await.Value(t, await.Go(func() error { return e.Run(t.Context(), nil) })), lock.ErrClosed)
}

func TestExpiredLeaderRowIsWrittenAgain(t *testing.T) {
	target.Each(t, []target.Pair{{Strategy: "advisory", Kind: servers.Postgres}, {Strategy: "forupdate", Kind: servers.MySQL}}, func(t *testing.T, tg target.Target) {
		e := candidate(t, tg, "a")
		_, err := e.Campaign(t.Context())
		require.NoError(t, err)
		tg.Connect(t).MustExec(t, "UPDATE sqllock_locks SET expire_time = 1")
		await.Until(t, "it is named", func() bool { name, _ := e.Leader(t.Context()); return name == "a" })
	})
}
