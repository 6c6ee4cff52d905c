package store

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/stmt"
)

var (
	begin     = statement("begin")
	commit    = statement("commit")
	rollback  = statement("rollback")
	readDirty = statement("read_dirty", dialect.DirtyReads)
)

// maxPrepared keeps clear of MySQL's limit, which all its clients share.
const maxPrepared = 64

// A Conn is a connection with our settings. One goroutine uses it at a time.
type Conn struct {
	Facts

	pool     *pool
	raw      *sql.Conn
	done     func()
	wire     Wire
	schema   *stmt.Schema         // that of the handle which is using it
	prepared map[string]*sql.Stmt // nil where statements are not ours to prepare
	saved    []any                // the arguments that restore the session's settings

	sessionID  atomic.Int64
	probed     bool
	ownSession bool // as the probe found
	own        bool // it is not the application's
	configured bool // it has our settings
	broken     bool
	idleLimit  time.Duration
	sharedCtx  context.Context // while it is shared, what stands in for each statement's context
}

// Exec implements Querier. A statement without arguments is never prepared,
// and on Postgres may be several.
func (c *Conn) Exec(ctx context.Context, st *stmt.Statement, args ...any) (Result, error) {
	b := c.pool.bind(st, c.schema, args, c.Direct)
	if b.halves != nil {
		return b.execHalves(ctx, c, st)
	}
	ctx = c.limit(ctx)
	call, stop := c.watch(ctx)
	var r sql.Result
	prepared, err := c.prepare(call, b.text, b.values)
	if prepared != nil {
		r, err = prepared.ExecContext(call, b.values...)
	} else if err == nil {
		r, err = c.raw.ExecContext(call, b.text, b.values...)
	}
	out, err := result(c.pool.backend.Dialect, r, err)
	return out, b.blameSize(ctx, c.explain(ctx, stop(err)))
}

// Query implements Querier.
func (c *Conn) Query(ctx context.Context, st *stmt.Statement, each func(Scan) error, args ...any) error {
	b := c.pool.bind(st, c.schema, args, c.Direct)
	if b.halves != nil {
		return b.queryHalves(ctx, c, st, each)
	}
	ctx = c.limit(ctx)
	call, stop := c.watch(ctx)
	var rows *sql.Rows
	prepared, err := c.prepare(call, b.text, b.values)
	if prepared != nil {
		rows, err = prepared.QueryContext(call, b.values...)
	} else if err == nil {
		rows, err = c.raw.QueryContext(call, b.text, b.values...)
	}
	return b.blameSize(ctx, c.explain(ctx, stop(eachRow(rows, err, each))))
}

func (c *Conn) prepare(ctx context.Context, text string, values []any) (*sql.Stmt, error) {
	if c.prepared == nil || len(values) == 0 {
		return nil, nil
	}
	if c.prepared[text] == nil {
		for other, prepared := range c.prepared {
			if len(c.prepared) < maxPrepared {
				break
			}
			_ = prepared.Close()
			delete(c.prepared, other)
		}
		prepared, err := c.raw.PrepareContext(ctx, text)
		if err != nil {
			return nil, err
		}
		c.prepared[text] = prepared
	}
	return c.prepared[text], nil
}

func (c *Conn) closePrepared() {
	for _, prepared := range c.prepared {
		_ = prepared.Close()
	}
	c.prepared = nil
}

func (c *Conn) limit(ctx context.Context) context.Context {
	if c.sharedCtx != nil {
		return c.sharedCtx
	}
	return ctx
}

// watch returns the context to give the driver. Where we can, we end a call by
// closing its socket: not every driver returns on a dead link, and database/sql
// starts a goroutine for each query whose context can end.
func (c *Conn) watch(ctx context.Context) (call context.Context, stop func(error) error) {
	ctx = c.pool.forDriver(ctx)
	if c.wire.Socket == nil || ctx.Err() != nil {
		return ctx, func(err error) error { return err }
	}
	socket := c.wire.Socket // the function may still be running when close reads the wire again
	spared := context.AfterFunc(ctx, func() { _ = socket.Close() })
	return context.WithoutCancel(ctx), func(err error) error {
		if !spared() {
			return ctx.Err() // even after a good answer: a lock that it granted has gone with the socket
		}
		return err
	}
}

func (c *Conn) explain(ctx context.Context, err error) error {
	err = c.pool.explain(ctx, err)
	if Is(err, Broken) || Is(err, ReadOnly) {
		c.broken = true // a new connection may reach a new primary
	}
	return err
}

func (c *Conn) script(ctx context.Context, text string) error {
	ctx = c.limit(ctx)
	call, stop := c.watch(ctx)
	_, err := c.raw.ExecContext(call, text)
	return c.explain(ctx, stop(err))
}

// HasSocket reports whether a call on a dead link can be ended, whatever the driver does.
func (c *Conn) HasSocket() bool { return c.wire.Socket != nil }

// Break has the connection destroyed instead of reused, and its locks with it.
func (c *Conn) Break() { c.broken = true }

// Begin starts a READ COMMITTED transaction. If it is silent for limit, as when
// the process freezes, a server ends it and frees its locks.
func (c *Conn) Begin(ctx context.Context, limit time.Duration) error {
	if c.pool.backend.Dialect.Has(dialect.SessionLimits) {
		if err := c.LimitIdle(ctx, limit); err != nil {
			return err
		}
	}
	// A script takes no parameters, and one round trip.
	text, _ := begin.Bind(c.pool.backend.Dialect)
	err := c.script(ctx, strings.Replace(text, "@milliseconds", strconv.FormatInt(Ceil(limit, time.Millisecond), 10), 1))
	if err != nil && c.pool.backend.Dialect.Has(dialect.ErrorsAbort) {
		c.broken = true // it may have stopped after BEGIN
	}
	return err
}

// Dirty lets the one query in read see uncommitted rows, on MySQL.
func (c *Conn) Dirty(ctx context.Context, read func() error) error {
	_, err := c.Exec(ctx, readDirty)
	if err == nil {
		err = read()
	}
	c.broken = c.broken || err != nil // the isolation level may not have been used up
	return err
}

// Uncommitted returns the rows of the one query in read that an open transaction has written,
// on MySQL. The committed read comes second, so a transaction that has just ended is left out.
func Uncommitted[Row any](ctx context.Context, c *Conn, read func() ([]Row, error), same func(a, b Row) bool) (dirty []Row, err error) {
	err = c.Dirty(ctx, func() (err error) {
		dirty, err = read()
		return err
	})
	if err != nil || len(dirty) == 0 {
		return nil, err
	}
	committed, err := read()
	if err != nil {
		return nil, err
	}
	for _, old := range committed {
		dirty = slices.DeleteFunc(dirty, func(row Row) bool { return same(row, old) })
	}
	return dirty, nil
}

// Rollback ends a transaction, or else breaks the connection.
func (c *Conn) Rollback(ctx context.Context) error {
	_, err := c.Exec(ctx, rollback)
	c.broken = c.broken || err != nil
	return err
}

// Tx runs fn between Begin and a commit.
func (c *Conn) Tx(ctx context.Context, limit time.Duration, fn func() error) error {
	if err := c.Begin(ctx, limit); err != nil {
		return err
	}
	err := fn()
	if err == nil {
		_, err = c.Exec(ctx, commit)
	}
	if err != nil && !c.broken {
		_ = c.Rollback(ctx)
	}
	return err
}

// close returns the connection to the application as it was found, or destroys it.
func (c *Conn) close() {
	// A connector that we cannot see into may have taken even our own from a pool.
	c.broken = c.broken || c.own && c.wire.Socket != nil
	if c.configured && !c.broken {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		c.broken = c.restore(ctx) != nil || c.broken
	}
	if c.broken && c.pool.backend.Dialect.Has(dialect.SingleWriter) {
		c.closePrepared() // until then SQLite keeps the connection, and its write lock
	}
	if c.broken {
		c.inspect()
		_ = c.raw.Raw(func(any) error {
			if c.wire.Destroy != nil {
				c.wire.Destroy()
			}
			return sqldriver.ErrBadConn
		})
	}
	_ = c.raw.Close()
	c.done()
}
