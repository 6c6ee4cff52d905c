package forupdate

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/strategies/internal/sqlclient"
)

//go:embed *.sql
var files embed.FS

var (
	statement  = stmt.Load(files)
	create     = statement("create", dialect.Sessions)
	try        = map[bool]*stmt.Statement{false: statement("try", dialect.Sessions), true: statement("try_shared", dialect.Sessions)}
	wait       = map[bool]*stmt.Statement{false: statement("wait", dialect.Sessions), true: statement("wait_shared", dialect.Sessions)}
	takeMark   = statement("take_mark", dialect.NamedLocks)
	dropMark   = statement("drop_mark", dialect.NamedLocks)
	whySkipped = statement("why_skipped", dialect.Sessions)
	findFree   = statement("find_free", dialect.Sessions)
	existing   = statement("existing", dialect.Sessions)
)

// New returns the strategy on db. Its pool must allow two connections more than
// the leases held at once. A pool without a limit is given 64 leases.
func New(db *sqldb.DB) driver.Driver { return strategy{db} }

type strategy struct{ db *sqldb.DB }

func (s strategy) Open() (driver.Client, error) {
	base, err := sqlclient.Open(s.db, "forupdate", true)
	if err != nil {
		return nil, err
	}
	c := &client{Client: base}
	c.pings = batch.Batcher[struct{}]{Tasks: base.Tasks, Run: c.pingAll}
	return c, nil
}

func (s strategy) HoldLong() error {
	if !store.Of(s.db).Dialect().Has(dialect.Vacuum) {
		return nil
	}
	return fmt.Errorf("%w: on Postgres, forupdate's open transaction would stop vacuum for as long as the lock is held; use uniquekey", driver.ErrUnsupported)
}

type client struct {
	*sqlclient.Client
	pings batch.Batcher[struct{}]
}

// errReaped means that the row went, or may be going, before it was locked.
var errReaped = errors.New("sqllock: the row was reaped")

func (c *client) Acquire(ctx context.Context, r driver.Request) (driver.Grant, error) {
	backoff := pause.AfterRace()
	for broken := 0; ; {
		var g *grant
		var err error
		if with, ok := r.With.(*grant); ok && with.ttl == r.TTL {
			g, err = with.extend(ctx, r)
		} else {
			g, err = c.begin(ctx, r)
		}
		switch {
		case err == nil:
			g.note = c.NoteSoon(r, g)
			return g, nil
		case store.Is(err, store.Broken) && broken < 2: // the connection may have died while idle
			broken++
		case !errors.Is(err, errReaped) && !store.Is(err, store.Conflict):
			return nil, err
		}
		if err := backoff.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

func (c *client) begin(ctx context.Context, r driver.Request) (*grant, error) {
	start := time.Now()
	pin, err := c.Store.Pin(ctx, r, start.Add(store.PinWait))
	if err != nil {
		return nil, err
	}
	r.Wait -= time.Since(start).Truncate(100 * time.Millisecond)
	if !pin.Affordable() {
		r.Wait = 0
	}
	err = createRow(ctx, pin.Conn, r.Key)
	if err == nil {
		err = pin.Begin(ctx, r.TTL)
	}
	if err == nil {
		if !pin.Direct {
			err = c.checkPoolerHasMore(ctx, r.TTL)
		}
		if err == nil {
			err = c.lockRow(ctx, pin.Conn, r)
		}
		if err == nil {
			return &grant{transaction: newTransaction(c, pin, r.TTL)}, nil
		}
		_ = pin.Rollback(ctx)
	}
	pin.Release()
	return nil, err
}

var errPoolerFull = fmt.Errorf("%w: the pooler has no server connection left beside those that locks occupy; enlarge its pool or use uniquekey",
	driver.ErrFull)

// checkPoolerHasMore is called once the lock's transaction has a server connection.
// If the pooler can serve one more statement now, then whichever holder began
// last, in any process, has left a server connection for the holders' own queries.
func (c *client) checkPoolerHasMore(ctx context.Context, ttl time.Duration) error {
	// Rivals give up at different times, and all before their transactions' idle limit.
	brief, cancel := context.WithTimeout(ctx, pause.Jitter(min(ttl/3, time.Second)))
	defer cancel()
	err := c.pings.Do(brief, struct{}{})
	if err != nil && brief.Err() != nil {
		return cmp.Or(ctx.Err(), errPoolerFull)
	}
	return err
}

func (c *client) pingAll(ctx context.Context, calls []*batch.Call[struct{}]) {
	batch.Answer(calls, c.Store.Vital(ctx, func(conn *store.Conn) error { return conn.Ping(ctx) }))
}

// createRow commits the row first: locking one that is missing locks nothing.
func createRow(ctx context.Context, conn *store.Conn, key string) error {
	if _, err := conn.Exec(ctx, create, []byte(key)); !store.Is(err, store.LockTimeout) {
		return err
	}
	return nil // someone else has just made it, and holds it
}

func (c *client) lockRow(ctx context.Context, conn *store.Conn, r driver.Request) error {
	var locked bool
	var err error
	if d := c.Store.CanWait(r.Wait); d > 0 {
		err = conn.Query(ctx, wait[r.Shared], store.Into(&locked), []byte(r.Key), d.Milliseconds())
	} else {
		err = conn.Query(ctx, try[r.Shared], store.Into(&locked), []byte(r.Key))
	}
	if store.Is(err, store.LockTimeout) && !c.Store.Dialect().Has(dialect.ErrorsAbort) {
		return driver.ErrBusy
	}
	if err != nil || locked {
		return err
	}
	reaped := true
	if err := conn.Query(ctx, whySkipped, store.Into(&reaped), []byte(r.Key)); err != nil {
		return err
	}
	if reaped {
		return errReaped
	}
	return driver.ErrBusy
}

// FindFree implements driver.Finder. A key is free if its row is unlocked or missing.
func (c *client) FindFree(ctx context.Context, keys []string) (int, error) {
	const perStatement = 250 // which fit a packet of 1 MB
	for from := 0; from < len(keys); from += perStatement {
		if found, err := c.findAmong(ctx, keys[from:min(from+perStatement, len(keys))]); !errors.Is(err, driver.ErrBusy) {
			return from + found, err
		}
	}
	return -1, driver.ErrBusy
}

func (c *client) findAmong(ctx context.Context, keys []string) (found int, err error) {
	err = c.Store.Vital(ctx, func(conn *store.Conn) error {
		var unlocked []byte
		var rows int
		err := conn.Query(ctx, findFree, store.Into(&unlocked, &rows), stmt.Bytes(keys))
		found = slices.Index(keys, string(unlocked))
		if err != nil || found >= 0 || rows == len(keys) {
			return err
		}
		found, err = store.FirstMissing(ctx, conn, existing, keys)
		return err
	})
	if err == nil && found < 0 {
		err = driver.ErrBusy
	}
	return found, err
}
