// Package store is what stands behind a sqldb.DB: it runs statements and explains
// their errors.
//
// [Store.Run] and its variants give a connection with our settings for some statements,
// and [Store.Pin] and its variants one for a session. Package conns says who gets one,
// and when. [Store.BeginTx] is for the application's work, on a connection of its pool.
package store

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"embed"
	"errors"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/stmt"
)

//go:embed *.sql
var files embed.FS
var statement = stmt.Load(files)

// A Backend is what a database package knows about its pool and its driver.
type Backend struct {
	Dialect dialect.Dialect
	DB      *sql.DB // nil for a pgxpool
	// Borrow takes a connection from the pool. Dial, if set, opens one beside it.
	Borrow, Dial Source
	// Usage returns the pool's size, zero if unlimited, and how much is in use.
	Usage func() (size, inUse int)
	// Lifetimes, if set, returns how long a connection may last, and be idle. Zero is no limit.
	Lifetimes func() (open, idle time.Duration)
	// Closed reports whether the application has closed the pool, or begun to.
	Closed   func() bool
	Classify func(error) Failure
	// Advise, if set, names the setting or right behind a rejection, and the remedy. It may return nil.
	Advise func(error) error
	// Inspect, if set, looks into a driver's connection.
	Inspect func(driverConn any) Wire
	// Unprepared is set for a driver that prepares and caches statements by
	// itself. As a first argument it stops that, for a transaction pooler.
	Unprepared any
}

// A Wire is what a driver knows about one connection. Every field is optional.
type Wire struct {
	// PID is the process id given at login. A pooler makes one up.
	PID int64
	// Socket is the network connection, beneath any TLS.
	Socket net.Conn
	// Destroy closes a connection that database/sql would hand to another pool.
	Destroy func()
	// Await waits for a notification.
	Await func(context.Context) error
}

// FromSQL returns the part of a Backend that any *sql.DB provides.
func FromSQL(db *sql.DB, d dialect.Dialect, classify func(error) Failure) Backend {
	b := Backend{
		Dialect:  d,
		DB:       db,
		Classify: classify,
		Borrow: func(ctx context.Context) (*sql.Conn, func(), error) {
			c, err := db.Conn(ctx)
			return c, func() {}, err
		},
		Usage: func() (int, int) {
			s := db.Stats()
			return s.MaxOpenConnections, s.InUse
		},
		Lifetimes: func() (time.Duration, time.Duration) { return lifetimesOf(db) },
		Closed: func() bool {
			// database/sql refuses a closed pool before it looks at the context.
			ended, cancel := context.WithCancel(context.Background())
			cancel()
			return !errors.Is(db.PingContext(ended), context.Canceled)
		},
	}
	if connector, ok := Field[sqldriver.Connector](db); ok {
		// The struct hides any Close method, which is the application's to call.
		b.Dial = Private(func() *sql.DB { return sql.OpenDB(struct{ sqldriver.Connector }{connector}) })
	}
	return b
}

// A Store is one handle on a database.
type Store struct {
	pool       *pool
	options    Options
	schema     *stmt.Schema
	borrow     Source // for the transactions that we begin
	forTxlock  bool
	leaseFirst held.Taker
	tester     *atomic.Pointer[Tester] // shared with the handles that are derived from it
	mistake    error                   // why the handle cannot be used at all
	badSchema  error                   // why options.Schema is refused

	mu       sync.Mutex
	services map[string]*service
	lastRun  map[string]time.Time
}

// pools lets all the handles on one application pool share its connections and queues.
var pools = struct {
	sync.Mutex
	byIdentity map[any]weak.Pointer[pool]
}{byIdentity: map[any]weak.Pointer[pool]{}}

// New returns a handle on the application pool that identity points to.
func New[P any, O ~func(*Options)](identity *P, b Backend, opts []O) *Store {
	s := &Store{tester: new(atomic.Pointer[Tester]), services: map[string]*service{}, lastRun: map[string]time.Time{}}
	for _, o := range opts {
		o(&s.options)
	}
	s.schema, s.badSchema = ParseSchema(b.Dialect, s.options.Schema)

	pools.Lock()
	defer pools.Unlock()
	s.pool = pools.byIdentity[identity].Value()
	if s.pool == nil || s.Dialect() != b.Dialect {
		s.pool = newPool(b)
		pools.byIdentity[identity] = weak.Make(s.pool)
		runtime.AddCleanup(s.pool, forgetPool, any(identity))
	}
	s.borrow = s.pool.backend.Borrow
	s.pool.conns.Raise(s.options.Connections)
	s.shareTracer()
	return s
}

// BeginThrough has a new handle's transactions take the pool's connections by another way.
func (s *Store) BeginThrough(borrow Source) *Store {
	s.borrow = borrow
	return s
}

func forgetPool(identity any) {
	pools.Lock()
	defer pools.Unlock()
	if pools.byIdentity[identity].Value() == nil {
		delete(pools.byIdentity, identity)
	}
}

// Dialect returns the database's dialect.
func (s *Store) Dialect() dialect.Dialect { return s.pool.backend.Dialect }

type service struct {
	users int
	stop  func(context.Context)
}

// Share keeps one instance of a named service running while it has users.
func (s *Store) Share(name string, start func() (stop func(context.Context))) (leave func(context.Context)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	svc := s.services[name]
	if svc == nil {
		svc = &service{stop: start()}
		s.services[name] = svc
	}
	svc.users++
	return func(ctx context.Context) {
		s.mu.Lock()
		svc.users--
		last := svc.users == 0
		if last {
			delete(s.services, name)
		}
		s.mu.Unlock()
		if last {
			svc.stop(ctx)
		}
	}
}

// Due reports, once in each interval, that a named service is not running and
// its work should be done once.
func (s *Store) Due(name string, interval time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.services[name] != nil || time.Since(s.lastRun[name]) < interval {
		return false
	}
	s.lastRun[name] = time.Now()
	return true
}
