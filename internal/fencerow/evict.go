package fencerow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/conns"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

var (
	blockers = statement("blockers", dialect.LockTable)
	others   = statement("others", dialect.LockTable)
	writers  = statement("writers", dialect.DirtyReads)
)

// evictInterval spaces out later looks, for former holders queued behind the first.
const evictInterval = 2 * pause.PollInterval

// evicting runs wait, and once that has waited for a TTL, ends the sessions of
// the former holders in its way. No idle timeout frees a frozen one's transaction.
func evicting(ctx context.Context, s *store.Store, k row, wait func(context.Context) error) error {
	if s.Dialect().Has(dialect.SingleWriter) || !k.Leased() {
		return wait(ctx)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	refused := make(chan error, 1)
	watcher := time.AfterFunc(k.TTL, func() {
		for ctx.Err() == nil {
			if err := evict(ctx, s, k, blockers); err != nil {
				refused <- err
				cancel(err)
			}
			_ = pause.For(ctx, evictInterval)
		}
	})
	defer watcher.Stop()
	err := wait(ctx)
	if err != nil && len(refused) > 0 {
		return <-refused
	}
	return err
}

// evict returns an error only if waiting longer may never help.
func evict(ctx context.Context, s *store.Store, k row, which *stmt.Statement) (refusal error) {
	if s.Dialect().Has(dialect.SingleWriter) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, k.TTL)
	defer cancel()
	// Only the holder may judge others to be former holders.
	if k.Check(ctx) != nil {
		return nil
	}
	connected := false
	err := s.Vital(ctx, func(c *store.Conn) error {
		connected = true
		sessions, err := formerHolders(ctx, c, s.Dialect(), k, which)
		// After a release or a freeze since the check, these may be successors.
		if err != nil || k.Verify() != nil {
			return err
		}
		for _, id := range sessions {
			err = c.EndSession(ctx, id)
			if err == nil {
				s.Logger().Warn("sqllock: ended the session of a former holder that blocked the guard", "key", k.Name, "session", id)
			} else if still, _ := formerHolders(ctx, c, s.Dialect(), k, which); store.Is(err, store.Rejected) && slices.Contains(still, id) {
				refusal = fmt.Errorf("sqllock: database session %d, of a former holder, has blocked the guard for %v and could not be ended: %w", id, k.TTL, err)
			}
		}
		return nil
	})
	if !connected && (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, conns.ErrStarved)) {
		return fmt.Errorf("%w: the guard is blocked, and there is no connection to see by whom", driver.ErrUnavailable)
	}
	return refusal
}

// behindFormerHolder reports whether another acquisition of k has a guarded transaction open.
func behindFormerHolder(ctx context.Context, s *store.Store, k row) bool {
	if s.Dialect().Has(dialect.SingleWriter) {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, pause.Slow)
	defer cancel()
	var sessions []int64
	_ = s.Vital(ctx, func(c *store.Conn) (err error) {
		sessions, err = formerHolders(ctx, c, s.Dialect(), k, others)
		return err
	})
	return len(sessions) > 0
}

// formerHolders lists sessions. On Postgres, which says which ones.
func formerHolders(ctx context.Context, c *store.Conn, d dialect.Dialect, k row, which *stmt.Statement) (sessions []int64, err error) {
	if d.Has(dialect.LockTable) {
		// A transaction with the shared label may be this acquisition's own, once one
		// of those has had the row.
		keyTag, ownerTag := k.ownTags()
		fenced := k.Fenced.Load()
		err = c.Query(ctx, which, store.Collect(&sessions), keyTag, ownerTag, k.session, !fenced)
		if k.Fenced.Load() != fenced {
			return nil, err // the next look is the one to believe
		}
		return sessions, err
	}

	open, err := uncommittedWriters(ctx, c, k)
	for _, w := range open {
		if w.owner != k.ID && w.session != 0 {
			sessions = append(sessions, w.session)
		}
	}
	return sessions, err
}

func uncommittedWriters(ctx context.Context, c *store.Conn, k row) ([]writer, error) {
	read := func() ([]writer, error) { return readWriters(ctx, c, k) }
	return store.Uncommitted(ctx, c, read, func(a, b writer) bool { return a == b })
}

type writer struct {
	owner            string
	session, expires int64
}

func readWriters(ctx context.Context, c *store.Conn, k row) (all []writer, err error) {
	after, before := keys.Children(k.Name, keys.Reader)
	if k.Shared {
		before = after // other readers are not in the way
	}
	err = c.Query(ctx, writers, func(scan store.Scan) error {
		var w writer
		err := scan(&w.owner, &w.session, &w.expires)
		all = append(all, w)
		return err
	}, []byte(k.Name), k.labelRow(), after, before)
	return all, err
}
