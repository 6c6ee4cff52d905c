package forupdate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/strategies/internal/sqlclient"
)

// A transaction holds the rows of one lease, until the last is released.
type transaction struct {
	client *client
	pin    *store.Pin
	ttl    time.Duration
	// Calls go through a batcher so that no caller's context reaches the
	// connection, where a cancellation would drop the locks.
	calls batch.Batcher[call]

	mu     sync.Mutex // held while the connection is in use
	grants int
	err    error                  // set when the transaction has ended
	mark   atomic.Pointer[string] // the named lock that the session holds, if any
}

// A call is what a grant asks of its transaction.
type call int

const (
	check call = iota
	mark
	release
)

func newTransaction(c *client, pin *store.Pin, ttl time.Duration) *transaction {
	t := &transaction{client: c, pin: pin, ttl: ttl, grants: 1}
	t.calls = batch.Batcher[call]{Tasks: c.Tasks, Run: t.run, Session: ttl}
	return t
}

func (t *transaction) run(ctx context.Context, calls []*batch.Call[call]) {
	t.mu.Lock()
	defer t.mu.Unlock()
	wantsMark := false
	for _, c := range calls {
		if c.Item == release {
			t.grants--
		}
		wantsMark = wantsMark || c.Item == mark
	}
	err := t.err
	switch {
	case err != nil:
	case t.grants == 0:
		err = t.end(t.rollBack(ctx))
	default:
		if wantsMark {
			t.takeMark(ctx)
		}
		if err = t.pin.Ping(ctx); err != nil {
			err = t.end(err)
		}
	}
	batch.Answer(calls, err)
}

// takeMark lets an operator tell this transaction from a later use of its session.
// A failure costs only that, and the ping that follows finds a broken connection.
func (t *transaction) takeMark(ctx context.Context) {
	if t.mark.Load() == nil && takeMark.In(t.client.Store.Dialect()) {
		name := keys.NewMark()
		if _, err := t.pin.Exec(ctx, takeMark, name); err == nil {
			t.mark.Store(&name)
		}
	}
}

// rollBack drops the mark first, so that it never outlasts the row locks.
func (t *transaction) rollBack(ctx context.Context) error {
	if name := t.mark.Load(); name != nil {
		if _, err := t.pin.Exec(ctx, dropMark, *name); err != nil {
			return err
		}
	}
	return t.pin.Rollback(ctx)
}

// end gives the connection up, and returns the loss if a failure is the reason.
func (t *transaction) end(failure error) (lost error) {
	t.err = driver.ErrLost
	if failure != nil {
		t.pin.Break()
		t.err = fmt.Errorf("%w: its transaction ended: %v", driver.ErrLost, failure) //nolint:errorlint // a loss must not pass for an outage
		lost = t.err
	}
	t.pin.Release()
	return lost
}

// extend locks one more row in the transaction.
func (t *transaction) extend(ctx context.Context, r driver.Request) (*grant, error) {
	if err := t.client.Store.Vital(ctx, func(c *store.Conn) error { return createRow(ctx, c, r.Key) }); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err != nil {
		return nil, t.err
	}
	// Renewals queue behind the wait, which MySQL may overrun by a second.
	r.Wait = min(r.Wait, t.ttl/8)
	if t.pin.TimeoutRollsBack {
		r.Wait = 0
	}
	switch err := t.client.lockRow(ctx, t.pin.Conn, r); {
	case err == nil:
		t.grants++
		return &grant{transaction: t}, nil
	case errors.Is(err, driver.ErrBusy), errors.Is(err, errReaped):
		return nil, err
	default:
		lost := t.end(err)
		return nil, cmp.Or(ctx.Err(), lost)
	}
}

type grant struct {
	*transaction
	note     *leases.Notice
	released atomic.Bool
}

// Mark implements sqlclient.Marker.
func (g *grant) Mark(ctx context.Context) (string, error) {
	err := g.confirm(ctx, mark)
	if name := g.mark.Load(); name != nil {
		return *name, err
	}
	return "", err
}

func (g *grant) Check(ctx context.Context) error { return g.confirm(ctx, check) }

func (g *grant) confirm(ctx context.Context, c call) error {
	err := g.calls.Do(ctx, c)
	if err == nil && g.released.Load() {
		return driver.ErrLost
	}
	return err
}

func (g *grant) Release(ctx context.Context) error {
	if g.released.Swap(true) {
		return driver.ErrLost
	}
	g.note.Withdraw()
	return g.calls.Do(ctx, release)
}

func (g *grant) Renew(ctx context.Context) error          { return g.Check(ctx) }
func (g *grant) Token(ctx context.Context) (int64, error) { return g.client.Leases.DrawToken(ctx) }
func (g *grant) Heartbeat() time.Duration                 { return sqlclient.Heartbeat }
func (g *grant) Pin() *store.Pin                          { return g.pin }
