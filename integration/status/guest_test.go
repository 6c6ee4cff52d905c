package status

import (
	"context"
	"net/http"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
)

func TestTenPagesTakeNoConnectionOfThePool(t *testing.T) {
	target.Each(t, append(target.Databases(), target.Pair{Strategy: "advisory", Kind: servers.Postgres}), func(t *testing.T, tg target.Target) {
		newApp(t, tg, "").stock(t)
		s := newSite(t, tg, dashboard.Read)
		s.pool.SetMaxIdleConns(100) // so that the pool's size is the most that were ever in use
		before := s.pool.Stats().OpenConnections
		var pages sync.WaitGroup
		for i := range 10 {
			pages.Go(func() {
				for _, page := range []string{screens[i%len(screens)], "locks"} {
					assert.Equal(t, http.StatusOK, send(t, http.MethodGet, s.URL+"/"+page, "").code)
				}
			})
		}
		pages.Wait()
		require.Equal(t, before, s.pool.Stats().OpenConnections)
		require.Zero(t, s.pool.Stats().InUse)
	})
}

// It is not parallel, since it counts the process's goroutines.
func TestNothingIsLeftBetweenRequests(t *testing.T) {
	tg := target.New(t, sqlite)
	a := newApp(t, tg, "").stock(t)
	plain, destructive := a.changes(t)
	require.NoError(t, a.locker.Close(context.Background()))
	s := newSite(t, tg, dashboard.Write)
	before := goleak.IgnoreCurrent()
	for _, page := range screens {
		s.get(t, page)
	}
	for _, change := range append(plain, destructive...) {
		require.Less(t, s.post(t, change, formOf(send(t, http.MethodGet, s.URL+"/"+change, "").body)).code, http.StatusInternalServerError)
		require.Zero(t, s.pool.Stats().InUse, change)
	}
	goleak.VerifyNone(t, before)
	require.Zero(t, a.Int(t, "SELECT count(*) FROM sqllock_locks WHERE expire_time > unixepoch('subsec') * 1000000"))
}

func TestOutage(t *testing.T) {
	t.Parallel()
	direct := target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres})
	tg, network := direct.Proxied(t)
	s := newSite(t, tg, dashboard.Read)
	s.get(t, "")
	direct.Connect(t).MustExec(t, "ALTER DATABASE "+direct.Server.Name+" CONNECTION LIMIT 0")
	network.Reset()
	r := send(t, http.MethodGet, s.URL+"/jobs", "")
	require.Equal(t, http.StatusServiceUnavailable, r.code, text(r.body))
	require.Contains(t, r.body, "The database cannot be reached")
	await.Until(t, "no connection is kept", func() bool { return s.pool.Stats().InUse == 0 })
}
