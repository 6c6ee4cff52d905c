package locks

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
)

// A new version of a driver may hide a field that we read, and we would fall back in silence.
func TestEachDriversSocketAndProcessIDAreFound(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		for name, connect := range connectors(tg) {
			proxied, network := tg.Proxied(t)
			ctx, cancel := context.WithCancel(t.Context())
			ended := await.Go(func() error {
				return store.Of(connect(t, proxied).Handle).Run(ctx, func(c *store.Conn) error {
					if !c.Direct || !c.HasSocket() {
						return errors.New("the process id or the socket was not found")
					}
					network.Drop()
					time.AfterFunc(10*time.Millisecond, cancel)
					return c.Ping(ctx)
				})
			})
			require.ErrorIs(t, await.Value(t, ended), context.Canceled, name)
			cancel()
			network.Heal()
		}
	})
}

func TestAHandleVouchesOnlyForItself(t *testing.T) {
	pg := servers.Start(t, servers.Postgres)
	tg := target.On(t, "advisory", pg)
	// A private PgBouncer, so that the vouching handle's settings reach no other test.
	pool, err := sql.Open("pgx", tg.Server.Via(servers.StartPgBouncer(t, pg).Addr).URL())
	require.NoError(t, err)
	t.Cleanup(func() { pool.Close() })
	locker := func(opts ...sqldb.Option) *lock.Locker {
		return clientOn(t, tg, dburl.Database{DB: pool, Handle: pgdb.New(pool, append(opts, sqldb.WithoutReaper())...)}).Locker(t)
	}
	vouching, other := locker(sqldb.SessionPooler()), locker()
	requireOnly(t, other.TryDo(t.Context(), "k", target.Nothing), lock.ErrUnsupported)
	require.True(t, store.Of(pgdb.New(pool, sqldb.SessionPooler())).KnownDirect())
	require.False(t, store.Of(pgdb.New(pool)).KnownDirect())
	require.NoError(t, vouching.Close(t.Context()))
}
