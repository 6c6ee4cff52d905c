package tasks

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/instances"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/work"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
)

const (
	// An exchange looks at no fewer requests than minSearch, so that delayed ones are
	// merged quickly, and starts no more tasks than maxSearch, to keep the lock short.
	minSearch, maxSearch = 256, 2048
	// mergeGap spaces out exchanges that have no worker to offer.
	mergeGap = 100 * time.Millisecond
)

// A loop is one call of Run. One goroutine polls, and makes an exchange for each kind
// that has something to record or to start.
type loop struct {
	*Queue
	crew   *work.Crew
	locker *lock.Locker
	ended  chan struct{} // tells the loop of finished

	// These belong to the loop's goroutine.
	poller
	roster
	presence presence
	life     *life
	trial    bool // a suspect is running

	unrecorded sync.Map // of the owners of this instance's attempts
	mu         sync.Mutex
	finished   []*attempt
}

// Run runs tasks until ctx ends. It then starts no more, waits for those that are
// running, and returns nil. After the grace period their contexts are cancelled. If one
// is still running a third of a TTL later, Run gives it up and returns an error.
//
// Run returns an error at once if the tables are missing or the database is refused.
// Any other failure is logged and tried again.
func (q *Queue) Run(ctx context.Context) error {
	q.mu.Lock()
	already := q.running
	q.running = true
	q.mu.Unlock()
	if already {
		return errors.New("sqllock: the queue is already running")
	}
	defer func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.running = false
	}()
	l, err := q.newLoop(ctx)
	if err != nil {
		return err
	}
	defer l.close()
	l.crew.Go(l.listen)
	l.crew.Run(work.Loop{Name: "the task queue", Store: l.store, Log: l.config.log, Round: l.round, Sleep: l.awaitWork})
	if l.presence.kinds > 0 {
		instances.Leave(l.store, l.presence.key)
	}
	l.drain()
	return l.crew.Err()
}

func (q *Queue) newLoop(ctx context.Context) (*loop, error) {
	locker, err := lock.New(uniquekey.New(store.Wrap[sqldb.DB](q.store)), lock.WithTTL(q.ttl), lock.WithLogger(q.config.logger))
	if err != nil {
		return nil, err
	}
	return &loop{Queue: q, crew: work.NewCrew(ctx, q.config.grace), locker: locker, presence: newPresence(q.namespace), ended: make(chan struct{}, 1)}, nil
}

func (l *loop) close() {
	l.crew.Wait()
	ctx, cancel := context.WithTimeout(context.Background(), l.ttl)
	defer cancel()
	if l.life != nil {
		_ = l.life.lease.Release(ctx)
	}
	_ = l.locker.Close(ctx) // whatever is left expires
	l.config.hooks.Flush(ctx)
}

func (l *loop) awaitWork() {
	select {
	case <-time.After(l.sleep()):
	case <-l.ended:
	case <-l.wake:
		l.pollSoon()
	case <-l.crew.Stopping.Done():
	}
}

// drain records the attempts that are left as they end. Through an outage it goes on
// until the lease has run out, when others may take them over.
func (l *loop) drain() {
	for retry := pause.InOutage(); ; {
		err := l.round()
		switch running := l.busy(); {
		case !slices.ContainsFunc(lanesOf(l.awake), func(n *lane) bool { return len(n.ended) > 0 }):
			if !running {
				return
			}
			<-l.ended
		case err != nil && !running && (l.life.key.Verify() != nil || l.crew.Working.Err() != nil):
			l.config.log().Warn("sqllock: the end of some tasks could not be recorded, so they will count as crashed", "error", err)
			return
		default:
			_ = retry.Wait(context.Background())
		}
	}
}

func (l *loop) busy() bool {
	return slices.ContainsFunc(l.awake, func(k *kind) bool { return k.running > 0 })
}

// round does what there is to do now.
func (l *loop) round() (err error) {
	// A claim that is cut off may still commit, so stopping does not end a round at once.
	ctx, cancel := pause.Lenient(l.crew.Stopping, l.ttl/3)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, pause.Hung)
	defer cancel()
	l.collect() // only here, so that a free worker is offered to the kinds in their order
	if l.crew.Stopping.Err() == nil && !time.Now().Before(l.pollAt) {
		if err := l.poll(ctx); err != nil {
			return err
		}
		l.showPresence(ctx)
	}
	for _, n := range lanesOf(l.awake) {
		if failure := l.serve(ctx, n); store.Is(failure, store.LockTimeout) {
			n.blockedTo = time.Now().Add(maxIdle / 2) // by a frozen instance, so let the other kinds go on
		} else {
			err = cmp.Or(err, failure)
		}
	}
	return err
}
