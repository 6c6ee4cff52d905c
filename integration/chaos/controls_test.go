package chaos

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock/driver"
)

// requireCaught freezes a holder until a successor has come, again and again,
// until the checks report all that they should. At the point nowhere, it freezes nobody.
func requireCaught(t *testing.T, s spec, point string, want ...string) {
	t.Parallel()
	s.Hold = 400 * time.Millisecond
	c := newCell(t, target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres}), *seed, s)
	for round := 0; len(want) > 0; round++ {
		require.Less(t, round, 15, "the harness never reported %q", want)
		if m := c.members[round%len(c.members)]; point != nowhere {
			require.NoError(t, c.arm(m, point, "stop"))
			require.NoError(t, c.awaitProgress(now(), patience))
			m.Continue()
		}
		require.NoError(t, c.awaitProgress(now(), patience))
		for _, violation := range c.snapshot().violations("control") {
			want = slices.DeleteFunc(want, func(kind string) bool { return strings.HasPrefix(violation, kind) })
			if _, picture, ok := strings.Cut(violation, ": see "); ok {
				require.NoError(t, os.Remove(picture))
			}
		}
	}
}

func TestWithoutTheGuardUpdatesAreLost(t *testing.T) {
	requireCaught(t, spec{Workloads: []string{"exclusive"}, Unguarded: true}, guarded, "lost update", "not linearizable")
}

func TestWithoutItsTransactionsContextAHandlerLosesUpdates(t *testing.T) {
	requireCaught(t, spec{Workloads: []string{"handler"}, Unguarded: true}, holding, "lost update")
}

func TestATxlockOnAnotherKeyOverlapsALease(t *testing.T) {
	// A frozen process might hold the txlock, and nothing gets past that.
	requireCaught(t, spec{Workloads: []string{"read-write", "txlock"}, Unguarded: true}, nowhere, "two holders")
}

func TestWithoutTheOwnerCheckThereAreTwoHolders(t *testing.T) {
	// Its callers only poll, so without a rest some would never get a turn.
	requireCaught(t, spec{Workloads: []string{"exclusive"}, Drivers: []string{"careless"}, Rest: 300 * time.Millisecond}, holding, "two holders")
}

// careless is a driver for Postgres that renews and releases by key alone.
type careless struct {
	db  dburl.Database
	key []byte
}

const inOneTTL = "(extract(epoch FROM clock_timestamp() + interval '2 seconds') * 1000000)::bigint"

func (c careless) Open() (driver.Client, error)         { return c, nil }
func (c careless) Close(context.Context) error          { return nil }
func (c careless) Check(context.Context) error          { return nil }
func (c careless) Token(context.Context) (int64, error) { return 0, driver.ErrUnsupported }

func (c careless) Acquire(ctx context.Context, r driver.Request) (driver.Grant, error) {
	c.key = []byte(r.Key)
	result, err := c.db.ExecContext(ctx, `INSERT INTO sqllock_locks AS l VALUES ($1, '', '', 0, `+inOneTTL+`)
		ON CONFLICT (lock_key) DO UPDATE SET expire_time = excluded.expire_time WHERE l.expire_time < excluded.expire_time - 2000000`, c.key)
	if err != nil {
		return nil, err
	}
	if n, _ := result.RowsAffected(); n == 0 {
		return nil, driver.ErrBusy
	}
	return c, nil
}

func (c careless) Renew(ctx context.Context) error {
	_, err := c.db.ExecContext(ctx, "UPDATE sqllock_locks SET expire_time = "+inOneTTL+" WHERE lock_key = $1", c.key)
	return err
}

func (c careless) Release(ctx context.Context) error {
	_, err := c.db.ExecContext(ctx, "DELETE FROM sqllock_locks WHERE lock_key = $1", c.key)
	return err
}
