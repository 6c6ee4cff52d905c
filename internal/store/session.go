package store

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"strconv"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
)

var (
	probe      = statement("probe")
	configure  = statement("configure")
	restore    = statement("restore", dialect.Sessions)
	limitIdle  = statement("limit_idle", dialect.Sessions)
	ping       = statement("ping", dialect.Sessions)
	endSession = statement("end_session", dialect.Sessions)
	clock      = statement("clock")
)

// Facts describe the server at the other end of a connection.
type Facts struct {
	Replica bool
	// Direct means that the session is this connection's alone, or that the handle
	// which is using it vouches for that.
	Direct bool
	// Database is set on MySQL, where lock names are server-wide.
	Database string
	// LockCapacity is how many advisory locks one process may take.
	LockCapacity int
	// TimeoutRollsBack means that a lock wait timeout ends the whole transaction.
	TimeoutRollsBack bool
}

func (c *Conn) inspect() {
	if inspect := c.pool.backend.Inspect; inspect != nil {
		_ = c.raw.Raw(func(driverConn any) error {
			if wrapper, ok := driverConn.(interface{ Raw() sqldriver.Conn }); ok { // otelsql's
				driverConn = wrapper.Raw()
			}
			c.wire = inspect(driverConn)
			return nil
		})
	}
}

// setUp gives the session our settings, which include no idle limit, if it is ours
// alone or the handle vouches that it is.
func (c *Conn) setUp(ctx context.Context, vouched bool) error {
	if !c.probed {
		if err := c.probe(ctx); err != nil {
			return err
		}
	}
	c.Direct = c.ownSession || vouched
	if !c.Direct && !c.configured {
		return nil
	}
	if c.prepared == nil && c.pool.backend.Unprepared == nil {
		c.prepared = map[string]*sql.Stmt{}
	}
	c.configured, c.idleLimit = true, 0
	_, err := c.Exec(ctx, configure)
	return err
}

// probes read each dialect's own form of the probe statement.
var probes = map[dialect.Dialect]func(*Conn, context.Context) error{
	dialect.Postgres: (*Conn).probePostgres,
	dialect.MySQL:    (*Conn).probeMySQL,
	dialect.SQLite:   (*Conn).probeSQLite,
}

func (c *Conn) probe(ctx context.Context) (err error) {
	c.inspect()
	if err := c.pool.vetProduct(ctx, c); err != nil {
		return err
	}
	err = probes[c.pool.backend.Dialect](c, ctx)
	switch {
	case err != nil:
		return err
	case c.Replica:
		return ErrReplica
	}
	c.probed = true
	c.pool.direct.Store(c.ownSession)
	c.pool.probed.Store(true)
	return nil
}

func (c *Conn) probePostgres(ctx context.Context) error {
	var settings string
	err := c.Query(ctx, probe, Into(&c.ownSession, &c.Replica, &c.LockCapacity, &settings), c.wire.PID)
	c.saved = []any{settings}
	return err
}

func (c *Conn) probeMySQL(ctx context.Context) error {
	var autocommit, idle, lockWait, safeUpdates, bigSelects int64
	var selectLimit uint64
	var mode, isolation string
	var statementTime any // an integer on MySQL, a fraction on MariaDB
	err := c.Query(ctx, probe, Into(&c.Replica, &c.Database, &c.TimeoutRollsBack, &autocommit, &idle, &lockWait, &mode, &isolation, &statementTime,
		&safeUpdates, &bigSelects, &selectLimit))
	c.ownSession, c.LockCapacity = true, 10_000
	c.saved = []any{autocommit, idle, lockWait, mode, isolation, statementTime, safeUpdates, bigSelects, selectLimit}
	return err
}

func (c *Conn) probeSQLite(ctx context.Context) error {
	var busyTimeout int64
	err := c.Query(ctx, probe, Into(&busyTimeout))
	c.ownSession, c.saved = true, []any{busyTimeout}
	return err
}

func (c *Conn) restore(ctx context.Context) error {
	_, stop := c.watch(ctx)
	c.closePrepared()
	if err := stop(nil); err != nil {
		return err
	}
	if c.pool.backend.Dialect.Has(dialect.SingleWriter) {
		_, err := c.raw.ExecContext(c.pool.forDriver(ctx), "PRAGMA busy_timeout = "+strconv.FormatInt(c.saved[0].(int64), 10)) // pragmas take no parameters
		return err
	}
	_, err := c.Exec(ctx, restore, c.saved...)
	return err
}

// LimitIdle has the server end the session, and so free its locks, once it has
// been silent for d. MySQL counts whole seconds, and d is rounded up.
func (c *Conn) LimitIdle(ctx context.Context, d time.Duration) error {
	if d == c.idleLimit {
		return nil
	}
	_, err := c.Exec(ctx, limitIdle, Ceil(d, time.Millisecond), Ceil(d, time.Second))
	if err == nil {
		c.idleLimit = d
	}
	return err
}

// Ping confirms that the session lives and that its locks still count: a primary
// can keep its sessions when it is made read-only and another takes its place.
func (c *Conn) Ping(ctx context.Context) error {
	var replica bool
	var id int64
	if err := c.Query(ctx, ping, Into(&replica, &id)); err != nil {
		return err
	}
	c.sessionID.Store(id)
	if replica {
		return ErrReplica
	}
	return nil
}

// SessionID returns the server's id for the session as of the last Ping. Any
// goroutine may call it.
func (c *Conn) SessionID() int64 { return c.sessionID.Load() }

// EndSession ends another session, and with it its transaction and its locks.
func (c *Conn) EndSession(ctx context.Context, id int64) error {
	_, err := c.Exec(ctx, endSession, id)
	return err
}

// Ceil returns d in the given unit, rounded up.
func Ceil(d, unit time.Duration) int64 { return int64((d + unit - 1) / unit) }

// Now reads the database's clock.
func Now(ctx context.Context, q Querier) (time.Time, error) {
	var micros int64
	err := q.Query(ctx, clock, Into(&micros))
	return time.UnixMicro(micros).UTC(), err
}
