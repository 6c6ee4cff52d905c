// Package leases keeps expiring rows in sqllock_locks: the holders of the
// uniquekey strategy, and every strategy's tickets and notices. It also draws tokens.
//
// Each change is one statement, so a frozen holder never has a row lock that another
// needs. Only a txlock keeps one. Concurrent calls share statements.
package leases

import (
	"context"
	"embed"
	"fmt"
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/reap"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

//go:embed *.sql
var files embed.FS

var (
	statement   = stmt.Load(files)
	take        = statement("take")
	markShared  = statement("mark_shared")
	renew       = statement("renew")
	drop        = statement("drop")
	erase       = statement("erase", dialect.GapLocks)
	heldAmong   = statement("held_among")
	anyLive     = statement("any_live")
	inspect     = statement("inspect")
	liveBetween = statement("live_between")
)

// Evicted goes before a row's owner. It stops renewal and leaves the expiry as it is.
const Evicted = "!"

// A Table is one client's access to the rows.
type Table struct {
	// OnRenew, if set, is told the TTL of each renewal. It must not block.
	OnRenew func(ttl time.Duration)

	store   *store.Store
	tasks   *background.Group
	leave   func(context.Context)
	draws   batch.Batcher[*int64]
	takes   batch.Batcher[*Grant]
	drops   batch.Batcher[*Grant]
	erases  batch.Batcher[*Grant]
	checks  batch.Batcher[*Grant]
	notices batch.Batcher[*Grant]
	stuck   sync.Map // keys whose row a foreign transaction has locked
	passing atomic.Bool
	active  atomic.Int64 // rows that are held or being taken
}

// Open returns a table for who, and keeps the handle's reaper running until Close.
func Open(s *store.Store, who string, minimumPool int) (*Table, error) {
	if err := s.Require(who, minimumPool); err != nil {
		return nil, err
	}
	g := background.New()
	t := &Table{store: s, tasks: g, leave: reap.Use(s)}
	t.draws = batch.Batcher[*int64]{Tasks: g, Run: t.drawAll}
	t.takes = batch.Batcher[*Grant]{Tasks: g, Run: t.takeAll, Undo: t.undoTake, Alone: func(*Grant) bool { return t.active.Load() <= 1 }}
	t.drops = batch.Batcher[*Grant]{Tasks: g, Run: t.dropAll, Alone: func(*Grant) bool { return t.active.Load() <= 1 }}
	t.erases = batch.Batcher[*Grant]{Tasks: g, Run: t.dropAll}
	t.checks = batch.Batcher[*Grant]{Tasks: g, Run: t.checkAll}
	t.notices = batch.Batcher[*Grant]{Tasks: g, Run: renewNotices}
	return t, nil
}

// Tasks returns the goroutines that Close waits for.
func (t *Table) Tasks() *background.Group { return t.tasks }

// Close ends the table's background work.
func (t *Table) Close(ctx context.Context) {
	t.tasks.Close(ctx)
	t.leave(ctx)
}

// A Grant is a row that this client owns. It is a driver.Grant.
type Grant struct {
	table    *Table
	key      string
	owner    string
	ttl      time.Duration
	once     bool         // its key is never used again
	shares   string       // the key that it is a reader of, if any
	token    atomic.Int64 // drawn with the grant on SQLite
	unsure   atomic.Bool  // a statement that takes its row was sent, and never answered
	rider    Rider
	released atomic.Bool
}

// A Row is a row as it was read. Times are microseconds by the database's clock.
type Row struct {
	Key, Owner, Holder     string
	Acquired, Expires, Now int64
}

// Live reports whether the row had not expired.
func (r Row) Live() bool { return r.Expires > r.Now }

// Shared reports whether the row only marks its key as one that readers hold.
func (r Row) Shared() bool { return r.Expires == math.MaxInt64 }

// Age is how long the row had been held.
func (r Row) Age() time.Duration { return time.Duration(r.Now-r.Acquired) * time.Microsecond }

func (r Row) heldBy(l *Grant) bool { return r.Owner == l.owner && r.Live() }

func readRows(ctx context.Context, c store.Querier, st *stmt.Statement, args ...any) (map[string]Row, error) {
	rows := map[string]Row{}
	err := c.Query(ctx, st, func(scan store.Scan) error {
		var r Row
		var key []byte
		err := scan(&key, &r.Owner, &r.Holder, &r.Acquired, &r.Expires, &r.Now)
		r.Key = string(key)
		rows[r.Key] = r
		return err
	}, args...)
	return rows, err
}

// Inspect returns the rows of keys, live or not.
func (t *Table) Inspect(ctx context.Context, keys stmt.Bytes) (rows map[string]Row, err error) {
	err = t.store.Urgent(ctx, func(c *store.Conn) error {
		rows, err = readRows(ctx, c, inspect, keys)
		return err
	})
	return rows, err
}

// Children returns the live rows that belong to key with the tag, by their keys.
func (t *Table) Children(ctx context.Context, key string, tag keys.Tag) (map[string]Row, error) {
	after, before := keys.Children(key, tag)
	return t.Between(ctx, after, before)
}

// Between returns the live rows between two keys, by their keys.
func (t *Table) Between(ctx context.Context, after, before []byte) (rows map[string]Row, err error) {
	err = t.store.Vital(ctx, func(c *store.Conn) error {
		rows, err = readRows(ctx, c, liveBetween, after, before)
		return err
	})
	return rows, err
}

// FindFree implements driver.Finder.
func (t *Table) FindFree(ctx context.Context, keys []string) (found int, err error) {
	err = t.store.Vital(ctx, func(c *store.Conn) error {
		found, err = store.FirstMissing(ctx, c, heldAmong, keys)
		return err
	})
	if err == nil && found < 0 {
		err = driver.ErrBusy
	}
	return found, err
}

func columns(leases []*Grant) (keys stmt.Bytes, owners stmt.Texts) {
	keys, owners = make(stmt.Bytes, len(leases)), make(stmt.Texts, len(leases))
	for i, l := range leases {
		keys[i], owners[i] = l.key, l.owner
	}
	return keys, owners
}

func items(calls []*batch.Call[*Grant]) []*Grant {
	leases := make([]*Grant, len(calls))
	for i, c := range calls {
		leases[i] = c.Item
	}
	return leases
}

// Token implements driver.Grant.
func (l *Grant) Token(ctx context.Context) (int64, error) {
	if token := l.token.Load(); token != 0 {
		return token, nil
	}
	return l.table.DrawToken(ctx)
}

// Check implements driver.Grant.
func (l *Grant) Check(ctx context.Context) error { return l.table.checks.Do(ctx, l) }

func (t *Table) checkAll(ctx context.Context, calls []*batch.Call[*Grant]) {
	keys, _ := columns(items(calls))
	rows, err := t.Inspect(ctx, keys)
	for _, call := range calls {
		if row := rows[call.Item.key]; err == nil && !row.heldBy(call.Item) {
			call.Answer(call.Item.lost(row))
		} else {
			call.Answer(err)
		}
	}
}

func (l *Grant) lost(row Row) error {
	why := "its row is gone"
	switch {
	case row.Owner == Evicted+l.owner:
		why = "an operator released it"
	case row.Owner == l.owner:
		why = "it expired"
	case row.Live():
		why = "it is now held by " + strconv.Quote(row.Holder)
	}
	return fmt.Errorf("%w: %s", driver.ErrLost, why)
}
