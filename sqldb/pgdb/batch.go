package pgdb

// On a pgxpool the *sql.DB is our own, so its driver can be too. It is pgx's, except that
// BEGIN waits for our first statement and COMMIT takes our last ones along.

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sqllock/sqllock/internal/store"
)

type batchConnector struct {
	driver.Connector
	// prepares means that the pool's batches prepare their statements, which a pooler may forbid.
	prepares bool
}

func borrowFrom(pool *pgxpool.Pool) store.Source {
	mode := pool.Config().ConnConfig.DefaultQueryExecMode
	connector := batchConnector{stdlib.GetPoolConnector(pool), mode != pgx.QueryExecModeExec && mode != pgx.QueryExecModeSimpleProtocol}
	return store.Private(func() *sql.DB {
		db := sql.OpenDB(connector)
		db.SetMaxIdleConns(0) // the pgxpool keeps them
		return db
	})
}

func (c batchConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return &batchConn{pgxConn: conn.(*stdlib.Conn), prepares: c.prepares}, nil
}

type pgxConn = stdlib.Conn

// A batchConn implements store.Batching. It serves at most one transaction, and
// database/sql makes one call on it at a time.
type batchConn struct {
	*pgxConn
	prepares bool

	ctx         context.Context  // the transaction's
	owed        bool             // first has yet to be sent
	tx          struct{ pgx.Tx } // TxFrom lends it by its address, so that Commit can end the loan
	first, last pgx.Batch
}

var levels = map[sql.IsolationLevel]pgx.TxIsoLevel{
	sql.LevelDefault:         "",
	sql.LevelReadUncommitted: pgx.ReadUncommitted,
	sql.LevelReadCommitted:   pgx.ReadCommitted,
	sql.LevelRepeatableRead:  pgx.RepeatableRead,
	sql.LevelSnapshot:        pgx.RepeatableRead,
	sql.LevelSerializable:    pgx.Serializable,
}

func (c *batchConn) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	level, known := levels[sql.IsolationLevel(opts.Isolation)]
	if !known {
		return c.pgxConn.BeginTx(ctx, opts) // which refuses it
	}
	c.ctx, c.owed = ctx, true
	c.first.BeginTx(pgx.TxOptions{IsoLevel: level})
	return c, nil
}

func (c *batchConn) Flush(ctx context.Context) error {
	if !c.owed {
		return nil
	}
	c.owed = false
	results := c.Conn().SendBatch(ctx, &c.first)
	err := results.Close()
	c.tx.Tx = results.Tx()
	if err != nil && c.Conn().PgConn().TxStatus() == idle {
		_ = c.Conn().Close(ctx) // nothing has begun, so a later statement would commit by itself
	}
	return err
}

// batchable returns a statement's arguments for a batch, which has no mode of its own.
func (c *batchConn) batchable(values []any) (_ []any, ok bool) {
	if len(values) > 0 && values[0] == pgx.QueryExecModeExec {
		return values[1:], !c.prepares
	}
	return values, true
}

func (c *batchConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if !c.owed {
		return c.pgxConn.ExecContext(ctx, query, args)
	}
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg.Value
	}
	values, ok := c.batchable(values)
	if !ok || len(values) == 0 { // without arguments it may be several statements
		if err := c.Flush(ctx); err != nil {
			return nil, err
		}
		return c.pgxConn.ExecContext(ctx, query, args)
	}
	var rows int64
	c.first.Queue(query, values...).Exec(func(tag pgconn.CommandTag) error { rows = tag.RowsAffected(); return nil })
	err := c.Flush(ctx)
	return driver.RowsAffected(rows), err
}

// idle is the status of a session that is in no transaction.
const idle = 'I'

func (c *batchConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.Flush(ctx); err != nil {
		return nil, err
	}
	return c.pgxConn.QueryContext(ctx, query, args)
}

func (c *batchConn) WithBegin(query string, values []any) bool {
	return c.queue(&c.first, query, values)
}

func (c *batchConn) WithCommit(query string, values []any) bool {
	return c.queue(&c.last, query, values)
}

func (c *batchConn) queue(in *pgx.Batch, query string, values []any) bool {
	values, ok := c.batchable(values)
	if ok {
		in.Queue(query, values...)
	}
	return ok
}

func (c *batchConn) Commit() error {
	if err := c.Flush(c.ctx); err != nil {
		return err
	}
	if c.last.Len() == 0 {
		return c.tx.Commit(c.ctx)
	}
	// After an error the server skips the rest of a batch, and so the COMMIT.
	c.last.Queue("commit")
	err := c.tx.SendBatch(c.ctx, &c.last).Close()
	if c.Conn().PgConn().TxStatus() != idle {
		_ = c.tx.Rollback(c.ctx) // or else the pool drops the connection
	}
	c.tx.Tx = absent{err: pgx.ErrTxClosed} // pgx does not know that it has ended
	return err
}

func (c *batchConn) Rollback() error {
	c.owed = false
	if c.tx.Tx == nil {
		return nil
	}
	return c.tx.Rollback(c.ctx)
}
