package txn

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// A state only ever rises, and may skip a step.
type state int

const (
	open       state = iota
	committing       // it takes no more keys, and its outcome is not yet known
	committed
	rolledBack // or sure to be
)

// A Tx is one run of a call. It implements held.Transaction and store.Tx.
type Tx struct {
	series *series
	ctx    context.Context // the caller's, with root in it
	root   scope

	rolledBack context.Context
	fail       context.CancelCauseFunc
	overdue    []string      // the series', as the run began
	decided    chan struct{} // closed when a commit has its outcome

	// These belong to the goroutine that runs the call.
	allowance time.Duration // what is left of the series'
	admitted  bool
	called    bool // the function
	severed   bool // its connection or a lease failed under it
	unwatch   func() bool
	cancelSQL func()
	begun     *store.Begun
	ahead     []held.Key // the leases that it took before it began
	standIns  []*fencerow.StandIn

	// busy is held while statements of ours run, since goroutines may share the transaction.
	busy sync.Mutex

	mu          sync.Mutex
	sql         *sql.Tx
	state       state
	abort       func() // what the end of the caller's context does; nil once the run is over
	interrupted bool
	began       time.Time
	pinned      bool // it has had an effect that stays, or is nested
	hasKey      bool
	lost        *loss
	asked       wanted
	avoided     map[string]bool
	keepers     []held.Keeper
	locks       locks
}

func (s *series) newTx(ctx context.Context) *Tx {
	t := &Tx{series: s, pinned: s.nested, allowance: pause.Jitter(s.allowance), overdue: slices.Clone(s.overdue), decided: make(chan struct{})}
	t.root = scope{tx: t, turn: make(chan struct{}, 1)}
	t.ctx = t.root.attach(ctx)
	t.rolledBack, t.fail = context.WithCancelCause(context.Background())
	return t
}

// Store implements store.Tx.
func (t *Tx) Store() *store.Store { return t.series.Store }

// SQL implements store.Tx.
func (t *Tx) SQL() *sql.Tx {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sql
}

// Open implements store.Tx.
func (t *Tx) Open() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sql != nil && t.state <= committing
}

// Bypass implements store.Tx.
func (t *Tx) Bypass(reach func(*sql.Tx, store.Batching) (abort func())) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sql == nil || t.abort == nil {
		return
	}
	if abort := reach(t.sql, t.begun.Batching); abort != nil {
		t.abort = abort
	}
}

// RolledBack implements held.Transaction.
func (t *Tx) RolledBack() context.Context { return t.rolledBack }

// Enlist implements held.Transaction.
func (t *Tx) Enlist(k held.Keeper) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state == open {
		t.keepers = append(t.keepers, k)
	}
	return t.state == open
}

// Grants implements held.Transaction.
func (t *Tx) Grants() (grants []driver.Grant) {
	t.mu.Lock()
	keepers := t.keepers // only ever appended to, and each takes its locker's mutex before ours
	t.mu.Unlock()
	for _, k := range keepers {
		grants = append(grants, k.Grants()...)
	}
	return grants
}

// Joinable implements held.Transaction. During the commit it waits for the outcome.
func (t *Tx) Joinable(ctx context.Context) (bool, error) {
	t.mu.Lock()
	if t.state == open && t.ctx.Err() != nil { // interrupt may be yet to run
		t.markRolledBack(t.ctx.Err())
	}
	now := t.state
	t.mu.Unlock()
	if now == committing {
		select {
		case <-t.decided:
		case <-ctx.Done():
			return false, ctx.Err()
		}
	}
	if now == open {
		return true, nil
	}
	return false, context.Cause(t.rolledBack)
}

var errRolledBack = fmt.Errorf("sqllock: the transaction that this call is inside was rolled back: %w", sql.ErrTxDone)

// markRolledBack is called with the mutex held. cause may be nil.
func (t *Tx) markRolledBack(cause error) {
	t.state = rolledBack
	if cause == nil {
		t.fail(errRolledBack)
	} else {
		t.fail(fmt.Errorf("%w: %w", errRolledBack, cause))
	}
}

// interrupt is called when the caller's context ends.
func (t *Tx) interrupt() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state == open {
		t.markRolledBack(t.ctx.Err())
	}
	if t.abort != nil {
		t.abort()
		t.interrupted, t.abort = true, nil
	}
}

var errEndedItself = fmt.Errorf("sqllock: the function ended its transaction itself; return nil to commit, or an error to roll back: %w", sql.ErrTxDone)

// commit commits, unless the run has been interrupted or has lost a race or a lease.
func (t *Tx) commit() (err error) {
	select {
	case t.root.turn <- struct{}{}: // so that no call which has joined is committed half done
		defer func() { <-t.root.turn }()
	case <-t.ctx.Done():
	}
	if err := t.stopTakingKeys(); err != nil {
		return err
	}
	defer func() { t.decide(err) }()
	for _, k := range t.keepers {
		if lost := k.Ending(); lost != nil {
			return lost
		}
	}
	err = t.sql.Commit()
	if errors.Is(err, sql.ErrTxDone) && t.ctx.Err() == nil {
		return errEndedItself
	}
	return t.Store().Explain(t.ctx, err)
}

func (t *Tx) stopTakingKeys() error {
	if err := t.ctx.Err(); err != nil {
		return err
	}
	t.busy.Lock()
	defer t.busy.Unlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.lost != nil:
		return t.lost.err
	case t.state != open:
		return cmp.Or(t.ctx.Err(), context.Cause(t.rolledBack))
	}
	t.state = committing
	return nil
}

// decide records the outcome of the commit. One that is unknown counts as a rollback.
func (t *Tx) decide(failure error) {
	defer close(t.decided)
	t.mu.Lock()
	defer t.mu.Unlock()
	if failure == nil {
		t.state = committed
		return
	}
	t.markRolledBack(failure)
	t.lost = t.conflictIn(failure)
}

// close rolls back unless the transaction has committed, and then gives up all that it has.
func (t *Tx) close() {
	t.mu.Lock()
	if t.state == open {
		t.markRolledBack(nil)
	}
	hasCommitted := t.state == committed
	t.mu.Unlock()
	if t.unwatch != nil {
		t.disconnect()
	}
	if t.admitted {
		t.Store().Queues().Transactions.Leave()
	}
	for _, in := range t.standIns {
		in.Close()
	}
	for _, k := range t.keepers {
		k.Ended(hasCommitted)
	}
}

// disconnect returns once the server has rolled back, so that the next run does not
// meet this one's rows.
func (t *Tx) disconnect() {
	defer t.cancelSQL()
	if t.sql != nil {
		_ = t.sql.Rollback()
	}
	t.unwatch()
	t.mu.Lock()
	t.abort = nil
	if t.interrupted {
		t.cancelSQL() // so that the connection is not used again
	}
	t.mu.Unlock()
	if t.begun != nil {
		t.begun.End()
	}
}
