package locks

import (
	"context"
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

func TestMissingTablesSayWhatToRun(t *testing.T) {
	t.Parallel()
	for _, p := range target.Pairs() {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			l := target.Empty(t, p).Connect(t, sqldb.WithoutReaper()).Locker(t)
			work := target.Nothing
			if p == (target.Pair{Strategy: "advisory", Kind: servers.Postgres}) {
				work = func(ctx context.Context) error { // a free key needs no table there
					lease, _ := lock.FromContext(ctx)
					_, err := lease.Token(ctx)
					return err
				}
			}
			err := l.Do(t.Context(), "k", work)
			requireOnly(t, err, sqldb.ErrNoSchema)
			require.ErrorContains(t, err, "migrations.Up")
		})
	}
}

func TestSilenceIsNeitherBusyNorCancelled(t *testing.T) {
	target.Each(t, target.Databases(direct...), func(t *testing.T, tg target.Target) {
		for _, tg.Strategy = range dburl.Strategies {
			proxied, network := tg.Proxied(t)
			parallel(t, tg.Strategy, func(t *testing.T, key string) {
				l := proxied.Connect(t, sqldb.WithoutReaper()).Locker(t, lock.WithTTL(shortTTL))
				require.NoError(t, l.Do(t.Context(), key, target.Nothing))
				network.Drop()
				defer network.Heal()

				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				requireOnly(t, l.Do(ctx, key, target.Nothing), context.DeadlineExceeded)
				// One asks the server, and the others queue behind it.
				var results []<-chan error
				for range 3 {
					results = append(results, await.Go(func() error {
						return l.Do(t.Context(), key, target.Nothing, lock.WithWait(100*time.Millisecond))
					}))
				}
				for _, result := range results {
					requireOnly(t, await.Value(t, result), lock.ErrUnavailable)
				}

				// The abandoned requests arrive now, and keep the key for a TTL at most.
				network.Heal()
				target.Acquire(t, l, key)
			})
		}
	})
}
