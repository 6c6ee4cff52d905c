package idempotency

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var files embed.FS

var (
	statement    = stmt.Load(files)
	claim        = statement("claim")
	read         = statement("read")
	readBrief    = statement("read_brief")
	readLatest   = statement("read_latest", dialect.InsertID)
	present      = statement("present", dialect.DirtyReads)
	readUnlocked = statement("read_unlocked", dialect.DirtyReads)
	conclude     = statement("conclude")
	concludeIn   = statement("conclude_in", dialect.PredicateLocks)
	abandon      = statement("abandon")
	forget       = statement("forget")
)

const (
	// minUnsettled is the least time for which an operator can look into an unknown outcome.
	minUnsettled = 30 * 24 * time.Hour
	// whileRunning is added to a row's expiry for as long as it is running.
	whileRunning = 100 * 365 * 24 * time.Hour
)

// keepUnsettled is in microseconds.
func (c *call) keepUnsettled() int64 { return max(c.config.retention, minUnsettled).Microseconds() }

// keep is how long a claim in a state lasts, in microseconds.
func (c *call) keep(s state) int64 {
	if s == running {
		return c.keepUnsettled() + whileRunning.Microseconds()
	}
	return c.keepUnsettled()
}

func (c *call) note() string { return keys.Within(c.config.namespace, c.label) }

type state string

const (
	running state = "running" // in Do, for as long as the key's lock is held
	unknown state = "unknown"
	done    state = "done"
)

type row struct {
	hash  []byte
	owner string
	state state
	// result is a note until the row is done: when the request began, by the database's
	// clock, then a space, and its label spelled within its namespace. Once the outcome is
	// unknown, the cause follows as a child of that key, which a reader of the label passes over.
	result []byte
	brief  bool // the result is large, and has not been read
}

// uncommitted stands for a row in someone's open transaction.
var uncommitted = &row{state: running}

type rows struct {
	store            *store.Store
	probes           batch.Batcher[*probe]
	starts, finishes batch.Batcher[*share]
}

type probe struct {
	key   digest
	found bool
}

func newRows(s *store.Store, t *background.Group) *rows {
	r := &rows{store: s}
	r.probes = batch.Batcher[*probe]{Tasks: t, Run: r.probeAll}
	r.starts = batch.Batcher[*share]{Tasks: t, Run: r.startAll, Undo: undoStart}
	r.finishes = batch.Batcher[*share]{Tasks: t, Run: r.finishAll}
	return r
}

func readRow(ctx context.Context, q store.Querier, st *stmt.Statement, key digest) (r *row, err error) {
	err = q.Query(ctx, st, func(scan store.Scan) error {
		r = &row{}
		return scan(&r.hash, &r.owner, &r.state, &r.result)
	}, key[:])
	return r, err
}

func (r *rows) read(ctx context.Context, key digest) (found *row, err error) {
	err = r.store.Quick(ctx, func(c *store.Conn) error {
		found, err = readRow(ctx, c, read, key)
		return err
	})
	return found, err
}

// look reads the row, but leaves a large result for readLarge if the call must be admitted to it.
func (c *call) look(ctx context.Context, q store.Querier) (r *row, err error) {
	if c.admitLarge == nil {
		return readRow(ctx, q, read, c.key)
	}
	err = q.Query(ctx, readBrief, func(scan store.Scan) error {
		r = &row{}
		return scan(&r.hash, &r.owner, &r.state, &r.result, &r.brief)
	}, c.key[:], int64(largeBody))
	return r, err
}

// lookAside is look on a shared connection.
func (c *call) lookAside(ctx context.Context) (found *row, err error) {
	err = c.store.Quick(ctx, func(conn *store.Conn) error {
		found, err = c.look(ctx, conn)
		return err
	})
	return found, err
}

// lookFirst is lookAside. On InnoDB it can also tell that no open transaction has a row, which spares a peek.
func (c *call) lookFirst(ctx context.Context) (found *row, absent bool, err error) {
	if readUnlocked.In(c.store.Dialect()) {
		err = c.store.Quick(ctx, func(conn *store.Conn) error {
			return conn.Query(ctx, readUnlocked, func(scan store.Scan) error {
				found = &row{}
				return scan(&found.hash, &found.owner, &found.state, &found.result, &found.brief)
			}, c.key[:], int64(maxShared))
		})
		readAgain := store.Is(err, store.LockTimeout) || found != nil && found.brief
		if !readAgain {
			return found, found == nil, err
		}
	}
	found, err = c.lookAside(ctx)
	return found, false, err
}

func (c *call) readLarge(ctx context.Context) (*row, error) {
	if err := c.admitLarge(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	found, err := c.rows.read(ctx, c.key)
	if found == nil || found.state != done { // it has expired meanwhile, and the next attempt starts afresh
		found = uncommitted
	}
	return found, err
}

// peek finds the row that a claim would have to wait for, where a claim can wait:
// InnoDB's for an uncommitted row, and SQLite's for the write lock.
func (c *call) peek(ctx context.Context) (*row, error) {
	switch d := c.store.Dialect(); {
	case d.Has(dialect.SingleWriter):
		return c.lookAside(ctx)
	case !d.Has(dialect.DirtyReads):
		return nil, nil
	}
	p := &probe{key: c.key}
	if err := c.rows.probes.Do(ctx, p); err != nil || !p.found {
		return nil, err
	}
	found, err := c.lookAside(ctx)
	return cmp.Or(found, uncommitted), err
}

func (r *rows) probeAll(ctx context.Context, calls []*batch.Call[*probe]) {
	wanted := make(stmt.Bytes, len(calls))
	for i, c := range calls {
		wanted[i] = string(c.Item.key[:])
	}
	var found []string
	err := r.store.Quick(ctx, func(c *store.Conn) error {
		return c.Dirty(ctx, func() error { return c.Query(ctx, present, store.Collect(&found), wanted) })
	})
	for i, c := range calls {
		c.Item.found = slices.Contains(found, wanted[i])
		c.Answer(err)
	}
}

// claim writes the call's row, or returns the one that is there.
func (c *call) claim(ctx context.Context, q store.Querier, s state) (*row, error) {
	var ttl time.Duration // a transaction has a deadline only if it will show signs of life
	if s == unknown && c.showsLife() {
		ttl = c.config.ttl
	}
	r, err := q.Exec(ctx, claim, c.key[:], c.hash[:], c.owner, string(s), c.keep(s), []byte(c.note()), c.lockID(), c.tag(), ttl.Microseconds())
	won, again := r.Rows > 0, c.look
	if c.store.Dialect().Has(dialect.InsertID) {
		won = r.ID > 0
		again = func(ctx context.Context, q store.Querier) (*row, error) { return readRow(ctx, q, readLatest, c.key) }
	}
	if won || err != nil {
		return nil, err
	}
	other, err := again(ctx, q)
	if err != nil || other != nil && other.owner == c.owner { // by a try whose answer was lost
		return nil, err
	}
	return cmp.Or(other, uncommitted), nil
}

// conclude reports whether the row was still owner's and not yet done.
func (c *call) conclude(ctx context.Context, q store.Querier, owner string, result []byte) (bool, error) {
	r, err := q.Exec(ctx, conclude, c.key[:], owner, result, c.config.retention.Microseconds())
	return r.Rows > 0, err
}

// concludeIn is conclude for the call's own row, in the transaction that claimed it.
func (c *call) concludeIn(ctx context.Context, q store.Querier, result []byte) (bool, error) {
	if !concludeIn.In(c.store.Dialect()) {
		return c.conclude(ctx, q, c.owner, result)
	}
	r, err := q.Exec(ctx, concludeIn, c.key[:], c.owner, result, c.config.retention.Microseconds())
	return r.Rows > 0, err
}

// abandon records that the outcome of owner's running row is unknown.
func (c *call) abandon(ctx context.Context, q store.Querier, owner, cause string) error {
	const maxCause = 4096
	noted := keys.Child("", keys.Cause, cause[:min(len(cause), maxCause)])
	_, err := q.Exec(ctx, abandon, c.key[:], owner, c.keepUnsettled(), whileRunning.Microseconds(), []byte(noted))
	return err
}

func (c *call) forget(ctx context.Context, q store.Querier, owner string) error {
	_, err := q.Exec(ctx, forget, c.key[:], owner)
	return err
}

// mayRetry reports whether the call has asked to run again after other.
func (c *call) mayRetry(other *row) bool {
	return c.config.retryUnknown && c.repeatsUnknown(other)
}

// repeatsUnknown reports whether the call is a retry of other, whose outcome is unknown.
func (c *call) repeatsUnknown(other *row) bool {
	return other != nil && other.state == unknown && c.matches(other)
}

// matches reports whether other was stored for the call's payload.
func (c *call) matches(other *row) bool {
	stored := digest(other.hash)
	return stored == c.hash || c.otherPayload != nil && stored == sha256.Sum256(c.otherPayload)
}
