// Package store is what stands behind a sqldb.DB: it borrows connections from
// the application's pool, runs statements on them and explains their errors.
//
// There are three ways to a connection:
//
//   - [Store.Quick] shares a few lanes among statements that never wait long.
//     While anyone has called [Store.Reserve], one lane stays out of the pool.
//   - [Store.Run] borrows a connection for work that may take longer.
//   - [Store.Pin] keeps one for as long as a lock lives in its session.
//
// Sessions are given known settings when borrowed and have their own restored
// when returned. They linger briefly in between, so a busy locker pays once.
package store

import (
	"context"
	"database/sql"
	"embed"
	"log/slog"
	"net"
	"reflect"
	"runtime"
	"sync"
	"weak"

	"github.com/sqllock/sqllock/internal/stmt"
)

//go:embed *.sql
var files embed.FS
var statement = stmt.Load(files)

// A Backend is what a database package knows about its pool and its driver.
type Backend struct {
	Dialect stmt.Dialect
	DB      *sql.DB // nil for a pgxpool
	// Borrow takes a connection. done is called after it has been closed.
	Borrow func(ctx context.Context) (conn *sql.Conn, done func(), err error)
	// Usage returns the pool's size, zero if unlimited, and how much is in use.
	Usage    func() (size, inUse int)
	Classify func(error) Failure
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
}

// SocketOf returns the socket in an unexported field of a driver's connection, or
// nil if it is not from that package or has no such field.
func SocketOf(driverConn any, pkg, field string) net.Conn {
	conn := reflect.Indirect(reflect.ValueOf(driverConn))
	if conn.Kind() != reflect.Struct || conn.Type().PkgPath() != pkg {
		return nil
	}
	f := conn.FieldByName(field)
	if !f.IsValid() || !f.CanAddr() {
		return nil
	}
	socket, _ := reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem().Interface().(net.Conn)
	return Beneath(socket)
}

// Beneath returns the socket under a TLS connection, whose own Close may block.
func Beneath(socket net.Conn) net.Conn {
	if layered, ok := socket.(interface{ NetConn() net.Conn }); ok {
		return layered.NetConn()
	}
	return socket
}

// FromSQL returns the part of a Backend that any *sql.DB provides.
func FromSQL(db *sql.DB, d stmt.Dialect, classify func(error) Failure) Backend {
	return Backend{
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
	}
}

// Options are a handle's settings.
type Options struct {
	NoReaper      bool
	SingleWriter  bool
	SessionPooler bool
	Logger        *slog.Logger
	OnReap        func(table string, rows int64)
}

// A Store is one handle on a database.
type Store struct {
	pool    *pool
	options Options

	mu       sync.Mutex
	services map[string]*service
}

// pools lets all the handles on one application pool share one budget.
var pools = struct {
	sync.Mutex
	byIdentity map[any]weak.Pointer[pool]
}{byIdentity: map[any]weak.Pointer[pool]{}}

// New returns a handle on the application pool that identity points to.
func New[P any, O ~func(*Options)](identity *P, b Backend, opts []O) *Store {
	s := &Store{services: map[string]*service{}}
	for _, o := range opts {
		o(&s.options)
	}

	pools.Lock()
	defer pools.Unlock()
	if s.pool = pools.byIdentity[identity].Value(); s.pool == nil {
		s.pool = newPool(b)
		pools.byIdentity[identity] = weak.Make(s.pool)
		runtime.AddCleanup(s.pool, forgetPool, any(identity))
	}
	if s.options.SingleWriter {
		s.pool.singleWriter.Store(true)
	}
	if s.options.SessionPooler {
		s.pool.vouched.Store(true)
	}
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
func (s *Store) Dialect() stmt.Dialect { return s.pool.Dialect }

// Options returns the handle's settings.
func (s *Store) Options() Options { return s.options }

// Logger returns the logger for background work.
func (s *Store) Logger() *slog.Logger {
	if s.options.Logger == nil {
		return slog.Default()
	}
	return s.options.Logger
}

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
