package guard

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
)

func init() { proc.Register("holder", holder) }

// holder takes the lock and writes -1. It waits for a line at the named point,
// and takes no notice of its context.
func holder(args []string) error {
	url, strategy, point := args[0], args[1], args[2]
	waitAt := func(here string) {
		if here == point {
			fmt.Println("waiting")
			bufio.NewScanner(os.Stdin).Scan()
		}
	}
	db, err := dburl.Open(url)
	if err != nil {
		return err
	}
	d, err := db.Strategy(strategy)
	if err != nil {
		return err
	}
	l, err := lock.New(d, lock.WithTTL(ttl))
	if err != nil {
		return err
	}
	lease, err := l.Acquire(context.Background(), key)
	if err != nil {
		return err
	}
	ctx := context.WithoutCancel(lease.Context())

	waitAt("before")
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err = fence.Guard(ctx, db.Handle, tx); errors.Is(err, lock.ErrLost) {
		fmt.Println("outcome: refused")
		return nil
	} else if err != nil {
		return err
	}
	if _, err = tx.ExecContext(ctx, "UPDATE account SET balance = -1"); err != nil {
		return err
	}
	waitAt("inside")
	fmt.Println("outcome: committed", tx.Commit() == nil)
	return nil
}

// overtake freezes a holder at point, writes as its successor, and returns what
// became of the holder's write after the thaw, and how long the guard took.
func overtake(t *testing.T, tg target.Target, point string) (outcome string, waited time.Duration) {
	observer, c := account(t, tg), tg.Connect(t)
	p := proc.Start(t, "holder", tg.URL(), tg.Strategy, point)
	p.Expect("waiting", patience)
	for p.Stop(); tg.Kind == target.SQLite && !writable(t, observer); p.Stop() {
		p.Continue() // frozen in the middle of a renewal, it would stop every writer
	}

	require.NoError(t, c.Locker(t, lock.WithTTL(ttl)).Do(bounded(t), key, func(ctx context.Context) error {
		start := time.Now()
		tx := guarded(ctx, t, c)
		waited = time.Since(start)
		_, err := tx.ExecContext(ctx, "UPDATE account SET balance = balance + 1")
		require.NoError(t, err)
		return tx.Commit()
	}))

	p.Send("")
	p.Continue()
	outcome = p.Expect("outcome: ", patience)
	require.EqualValues(t, 1, observer.Int(t, readBalance))
	return outcome, waited
}

func writable(t *testing.T, c target.Client) bool {
	conn, err := c.Conn(t.Context())
	require.NoError(t, err)
	defer conn.Close()
	_, err = conn.ExecContext(t.Context(), "PRAGMA busy_timeout = 100; BEGIN IMMEDIATE; ROLLBACK")
	return err == nil
}

func TestHolderFrozenBeforeItsTransaction(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		outcome, _ := overtake(t, tg, "before")
		require.Equal(t, "outcome: refused", outcome)
	})
}

func TestHolderFrozenInsideItsTransaction(t *testing.T) {
	target.Each(t, target.Pairs(withSessions...), func(t *testing.T, tg target.Target) {
		outcome, waited := overtake(t, tg, "inside")
		require.Equal(t, "outcome: committed false", outcome)
		require.GreaterOrEqual(t, waited, ttl)
	})
}
