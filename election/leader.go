package election

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/sqlclient"
	"github.com/sqllock/sqllock/lock"
)

// Not every driver can say who holds a lock, so the leader keeps an expiring row
// with its name. A dead leader's may outlast its lock, and the newest counts.

func (e *Election) storedKey() string { return keys.Encode(e.locker.Namespace(), e.key) }

// Leader returns the leading candidate's name, or [ErrNoLeader]. A leader that has
// died may be named for up to one TTL while it has no successor.
func (e *Election) Leader(ctx context.Context) (string, error) {
	client, err := sqlclient.Open(e.db, "an election", false)
	if err != nil {
		return "", err
	}
	defer client.Close(context.WithoutCancel(ctx))
	rows, err := client.Leases.Children(ctx, e.storedKey(), keys.Leader)
	if err != nil || len(rows) == 0 {
		return "", cmp.Or(err, ErrNoLeader)
	}
	newest := slices.MaxFunc(slices.Collect(maps.Values(rows)), func(a, b leases.Row) int { return cmp.Compare(a.Acquired, b.Acquired) })
	return newest.Key[len(keys.Child(e.storedKey(), keys.Leader, newest.Owner)):], nil
}

// announce keeps the row until stop is called, or the lease is lost.
func (e *Election) announce(term context.Context) (stop func(), err error) {
	client, err := sqlclient.Open(e.db, "an election", false)
	if err != nil {
		return nil, err
	}
	ttl := e.locker.TTL()
	take := func(ctx context.Context) (*leases.Lease, error) {
		id := rand.Text()
		return client.Leases.Take(ctx, keys.Child(e.storedKey(), keys.Leader, id+e.candidate), id, ttl)
	}
	row, err := take(term)
	if err != nil {
		client.Close(context.Background())
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.Background())
	client.Tasks.Go(func(closing context.Context) {
		for pause.For(ctx, ttl/4) == nil && held.Innermost(term).Verify() == nil {
			bounded, cancel := context.WithTimeout(ctx, ttl/2)
			if errors.Is(row.Renew(bounded), lock.ErrLost) {
				if fresh, err := take(bounded); err == nil {
					_ = row.Release(bounded) // it has expired
					row = fresh
				}
			}
			cancel()
		}
		bounded, cancel := context.WithTimeout(closing, time.Second)
		defer cancel()
		_ = row.Release(bounded) // or else it expires
	})
	return func() { cancel(); client.Close(context.Background()) }, nil
}
