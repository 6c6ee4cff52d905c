package tasks

// Postgres commits the transactions that notify one at a time, across the server, and
// cannot prepare one. So a caller's transaction never notifies. We watch for its end, and
// notify then.

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

var notifyEnded = statement("notify_ended", dialect.Notifications)

const (
	// notifyGap spaces out notifications. An instance that has had one polls again soon,
	// and so finds the requests in between.
	notifyGap = 50 * time.Millisecond
	// firstLook is how soon after a request its transaction is looked at.
	firstLook = 3 * time.Millisecond
	// After watchFor, a transaction's requests are left to the polls.
	watchFor = time.Minute
)

// A notifier tells other instances of requests.
type notifier struct {
	last atomic.Int64 // notification, in Unix nanoseconds

	mu   sync.Mutex
	open map[int64]time.Time // the transactions that are watched, and since when; nil while none is
}

// may reports whether to notify now, and takes it that the caller will.
func (n *notifier) may() bool {
	now, last := time.Now().UnixNano(), n.last.Load()
	return time.Duration(now-last).Abs() >= notifyGap && n.last.CompareAndSwap(last, now)
}

// notifyAfter notifies once a transaction has ended.
func (q *Queue) notifyAfter(transaction int64) {
	n := &q.notifier
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open == nil {
		n.open = map[int64]time.Time{}
		q.inserts.Tasks.Go(q.watch)
	}
	n.open[transaction] = time.Now()
}

func (q *Queue) watch(ctx context.Context) {
	n := &q.notifier
	for gap, open := firstLook, 1; open > 0; gap = min(2*gap, notifyGap) {
		_ = pause.For(ctx, max(gap, min(notifyGap-time.Since(time.Unix(0, n.last.Load())), notifyGap)))
		n.mu.Lock()
		watched := stmt.Ints(slices.Collect(maps.Keys(n.open)))
		n.mu.Unlock()

		ended, err := q.notifyEnded(ctx, watched)
		if err != nil { // polls find the same requests, only later
			ended = watched
		}
		if len(ended) > 0 {
			n.last.Store(time.Now().UnixNano())
			q.nudge()
		}

		n.mu.Lock()
		for _, id := range ended {
			delete(n.open, id)
		}
		maps.DeleteFunc(n.open, func(_ int64, since time.Time) bool { return time.Since(since) > watchFor })
		open = len(n.open)
		if open == 0 {
			n.open = nil
		}
		n.mu.Unlock()
	}
}

func (q *Queue) notifyEnded(ctx context.Context, watched stmt.Ints) (ended []int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, pollInterval)
	defer cancel()
	err = q.store.Quick(ctx, func(conn *store.Conn) error { return conn.Query(ctx, notifyEnded, store.Collect(&ended), watched) })
	return ended, err
}
