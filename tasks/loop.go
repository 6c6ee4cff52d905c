package tasks

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/loops"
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
	// patience bounds one round of work with the database.
	patience = 30 * time.Second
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
	kinds   []*kind // the one whose turn it is first
	life    *life
	trial   bool // a suspect is running
	failure error

	unrecorded sync.Map // of the owners of this instance's attempts
	mu         sync.Mutex
	finished   []*attempt
}

// A kind is what the loop knows of one. It may be stale, which costs a wasted exchange
// or a wait for the next poll.
type kind struct {
	*handler
	queue   string
	running int
	ended   []*attempt // and yet to be recorded

	from                 cursor
	requested            bool  // it has requests to merge
	due, suspectDue      int64 // of its first waiting task, and its first suspect
	full                 bool  // the cluster limit was reached
	exchanged, blockedTo time.Time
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
	l.runUntilStopped()
	l.drain()
	return l.failure
}

func (q *Queue) newLoop(ctx context.Context) (*loop, error) {
	locker, err := lock.New(uniquekey.New(store.Wrap[sqldb.DB](q.store)), lock.WithTTL(q.ttl), lock.WithLogger(q.config.logger))
	if err != nil {
		return nil, err
	}
	return &loop{Queue: q, crew: work.NewCrew(ctx, q.config.grace), locker: locker, ended: make(chan struct{}, 1)}, nil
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

func (l *loop) runUntilStopped() {
	retry, stopping := pause.Backoff{Max: time.Second}, l.crew.Stopping
	timer := time.NewTimer(0)
	defer timer.Stop()
	for failing, worked := false, false; stopping.Err() == nil; {
		err := l.round()
		l.store.NoteRound("the task queue", err)
		switch {
		case err == nil:
			retry.Reset()
			failing, worked = false, true
		case loops.Ends(err, worked):
			l.failure = err
			l.crew.Stop(err)
		default:
			if !failing {
				l.config.log().Warn("sqllock: the task queue cannot reach its tables; retrying", "error", err)
			}
			failing = true
			_ = pause.For(stopping, retry.Next())
		}
		timer.Reset(l.sleep())
		select {
		case <-timer.C:
		case <-l.ended:
		case <-l.wake:
			l.pollSoon()
		case <-stopping.Done():
		}
	}
}

// drain records the attempts that are left as they end. Through an outage it goes on
// until the lease has run out, when others may take them over.
func (l *loop) drain() {
	for retry := (pause.Backoff{Max: time.Second}); ; {
		err := l.round()
		switch running := l.busy(); {
		case !slices.ContainsFunc(l.kinds, func(k *kind) bool { return len(k.ended) > 0 }):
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
	return slices.ContainsFunc(l.kinds, func(k *kind) bool { return k.running > 0 })
}

// round does what there is to do now.
func (l *loop) round() (err error) {
	// A claim that is cut off may still commit, so stopping does not end a round at once.
	ctx, cancel := pause.Lenient(l.crew.Stopping, l.ttl/3)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, patience)
	defer cancel()
	l.collect() // only here, so that a free worker is offered to the kinds in their order
	if l.crew.Stopping.Err() == nil && !time.Now().Before(l.pollAt) {
		if err := l.poll(ctx); err != nil {
			return err
		}
	}
	for _, k := range slices.Clone(l.kinds) {
		if failure := l.serve(ctx, k); store.Is(failure, store.LockTimeout) {
			k.blockedTo = time.Now().Add(maxIdle / 2) // by a frozen instance, so let the other kinds go on
		} else {
			err = cmp.Or(err, failure)
		}
	}
	return err
}

// learnKinds takes in the handlers that have been added.
func (l *loop) learnKinds() {
	l.Queue.mu.Lock()
	handlers := l.handlers
	l.Queue.mu.Unlock()
	if len(handlers) == len(l.kinds) {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(handlers)) {
		if !slices.ContainsFunc(l.kinds, func(k *kind) bool { return k.kind == name }) {
			l.kinds = append(l.kinds, &kind{handler: handlers[name], queue: l.queueOf(name), due: never, suspectDue: never})
		}
	}
}

// collect frees the workers of attempts that have ended.
func (l *loop) collect() {
	l.mu.Lock()
	finished := l.finished
	l.finished = nil
	l.mu.Unlock()
	for _, a := range finished {
		a.of.running--
		l.trial = l.trial && !a.suspect
		if errors.Is(a.failure, work.ErrAbandoned) {
			l.failure = cmp.Or(l.failure, a.failure)
		}
		if a.undecided {
			l.unrecorded.Delete(a.owner)
		} else {
			a.of.ended = append(a.of.ended, a)
		}
	}
}

// nextExchange returns how long it is until the kind needs an exchange, as far as is known.
func (l *loop) nextExchange(k *kind) time.Duration {
	wait := pollInterval
	switch capacity := l.capacity(k); {
	case len(k.ended) > 0, k.requested && capacity > 0 && !k.full:
		wait = 0
	case k.requested:
		wait = mergeGap - time.Since(k.exchanged)
	case capacity > 0 && !k.full:
		wait = time.Duration(min(l.firstDue(k)-l.now(), wait.Microseconds())) * time.Microsecond
	}
	return max(wait, time.Until(k.blockedTo))
}

func (l *loop) firstDue(k *kind) int64 {
	if l.trial {
		return k.due
	}
	return min(k.due, k.suspectDue)
}

func (l *loop) sleep() time.Duration {
	wait := time.Until(l.pollAt)
	for _, k := range l.kinds {
		wait = min(wait, l.nextExchange(k))
	}
	return wait
}

// serve makes the kind's exchange if it needs one, and runs what that has started.
func (l *loop) serve(ctx context.Context, k *kind) (err error) {
	stopping := l.crew.Stopping.Err() != nil
	if l.nextExchange(k) > 0 || stopping && len(k.ended) == 0 {
		return nil
	}
	x := &exchange{queue: k.queue, changes: column[[]*change](k.ended, (*attempt).end)}
	if !stopping {
		if _, err := l.live(ctx); err != nil {
			return err
		}
		capacity := min(l.capacity(k), maxSearch)
		x.search = &search{handler: k.handler, from: k.from, requests: max(capacity, minSearch), capacity: capacity, nextOwner: l.life.nextOwner}
		if !l.trial && capacity > 0 {
			x.search.suspects = 1
		}
	}
	if err := l.exchange(ctx, x); err != nil {
		k.ended = append(k.ended, x.started...) // they may have been claimed, so the next exchange gives them back
		return err
	}

	var left []*attempt
	for i, a := range k.ended {
		if x.changes[i].done {
			l.unrecorded.Delete(a.owner)
			if a.outcome != "" && !a.applied && l.life.holds(a.owner) {
				a.outcome, a.failure = Succeeded, nil // nobody took it over, so its commit ended it, whatever the reply
			}
			l.report(a)
		} else {
			left = append(left, a)
		}
	}
	if k.ended = left; x.search != nil {
		l.learn(k, x)
	}
	for _, a := range x.started {
		l.launch(k, a)
	}
	if len(x.started) > 0 {
		l.kinds = append(slices.DeleteFunc(l.kinds, func(other *kind) bool { return other == k }), k)
	}
	return nil
}

// learn takes in what an exchange has seen of its kind.
func (l *loop) learn(k *kind, x *exchange) {
	l.setClock(x.now)
	s := x.search
	k.from, k.requested, k.full, k.exchanged = s.from, s.moreRequests, s.full, time.Now()
	if !s.moreDue {
		k.due = never // until the next poll, which follows soon
	}
	if s.suspects > 0 {
		k.suspectDue = never
	}
	for _, st := range x.states {
		if st.phase() == suspect {
			k.suspectDue = min(k.suspectDue, st.due())
		} else {
			k.due, k.from.due = min(k.due, st.due()), min(k.from.due, st.due())
		}
	}
	if len(x.started)+len(x.merged)+len(x.changes) > 0 || !s.full {
		l.expectMore()
	}
}

func (l *loop) launch(k *kind, a *attempt) {
	k.running++
	a.of, l.trial = k, l.trial || a.suspect
	l.unrecorded.Store(a.owner, nil)
	under := l.life
	l.crew.Go(func() {
		l.run(a, under)
		l.mu.Lock()
		l.finished = append(l.finished, a)
		l.mu.Unlock()
		select {
		case l.ended <- struct{}{}:
		default:
		}
	})
}
