package store

import (
	"database/sql"
	"database/sql/driver"
	"net"
	"reflect"
	"sync"
	"time"
)

// database/sql and its drivers keep to themselves a few things that we need. This file
// alone reads them, by a field's name or by a type that only one field has. Each use has
// a test that fails if a new version hides the field, and goes on without it.

// maxWrappers bounds how many wrappers, such as those for tracing, we look through.
const maxWrappers = 4

// Field returns the one field of type T that is set in a struct, or in the one that v points to.
func Field[T any](v any) (found T, ok bool) {
	s := structOf(v)
	if !s.IsValid() {
		return found, false
	}
	for i := range s.NumField() {
		if f := s.Field(i); f.Type() == reflect.TypeFor[T]() && !f.IsZero() {
			if ok {
				return *new(T), false
			}
			found, ok = *(*T)(f.Addr().UnsafePointer()), true
		}
	}
	return found, ok
}

// Named returns the field of that name in the struct that v points to, or T's zero value.
func Named[T, S any](v *S, name string) T { return named[T](v, name) }

func named[T any](v any, name string) (found T) {
	if s := structOf(v); s.IsValid() {
		if f := s.FieldByName(name); f.IsValid() {
			found, _ = reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem().Interface().(T)
		}
	}
	return found
}

// structOf returns the struct that v is or points to, in a form whose fields have addresses.
func structOf(v any) reflect.Value {
	s := reflect.Indirect(reflect.ValueOf(v))
	if s.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	if s.CanAddr() {
		return s
	}
	addressable := reflect.New(s.Type()).Elem()
	addressable.Set(s)
	return addressable
}

func packageOf(v any) string {
	if s := reflect.Indirect(reflect.ValueOf(v)); s.IsValid() {
		return s.Type().PkgPath()
	}
	return ""
}

// Unwrap follows fields of the interface type Via from v until it meets one of type T.
func Unwrap[Via, T any](v any) (found T, ok bool) {
	for range maxWrappers {
		v, ok = Field[Via](v)
		if !ok {
			break
		}
		found, ok = Field[T](v)
		if ok {
			break
		}
	}
	return found, ok
}

// DriverOf returns a pool's driver, from under otelsql if need be. Other wrappers
// may not pass on the arguments that are options of a driver's.
func DriverOf(db *sql.DB) driver.Driver {
	d := db.Driver()
	if packageOf(d) == "github.com/XSAM/otelsql" {
		if inner, ok := Field[driver.Driver](d); ok {
			return inner
		}
	}
	return d
}

// poolOf returns the pool of a transaction, or nil. Without it, no statement is kept prepared.
func poolOf(tx *sql.Tx) *sql.DB {
	db, _ := Field[*sql.DB](tx)
	return db
}

// WireOf returns what the connections of lib/pq and go-sql-driver/mysql do not export.
// Without the socket, ending a call is left to the driver. Without the process id, a
// connection counts as pooled.
func WireOf(driverConn any) Wire {
	switch packageOf(driverConn) {
	case "github.com/go-sql-driver/mysql":
		return Wire{Socket: Beneath(named[net.Conn](driverConn, "netConn"))}
	case "github.com/lib/pq":
		pid := max(named[int](driverConn, "pid"), named[int](driverConn, "processID")) // by its version
		return Wire{Socket: Beneath(named[net.Conn](driverConn, "c")), PID: int64(pid)}
	}
	return Wire{}
}

// Beneath returns the socket under a TLS connection, whose own Close may block.
func Beneath(socket net.Conn) net.Conn {
	if layered, ok := socket.(interface{ NetConn() net.Conn }); ok {
		return layered.NetConn()
	}
	return socket
}

// A SocketFinder finds the socket of a caller's transaction from the rows of a query,
// which no wrapper can disguise. It is scanned into, as only during a scan is
// database/sql sure not to end the transaction beside it.
type SocketFinder struct {
	// Querier runs the query.
	Querier
	rows   *sql.Rows
	socket net.Conn
}

// NewSocketFinder takes a Querier from [Store.In].
func NewSocketFinder(q Querier) *SocketFinder {
	finder := &SocketFinder{Querier: q}
	if in, ok := q.(foreign); ok {
		in.onRows = func(rows *sql.Rows) { finder.rows = rows }
		finder.Querier = in
	}
	return finder
}

// Scan implements sql.Scanner, and ignores the value.
func (f *SocketFinder) Scan(any) error {
	conn := named[driver.Conn](named[any](f.rows, "dc"), "ci")
	for range maxWrappers {
		f.socket = WireOf(conn).Socket
		if f.socket != nil {
			break
		}
		conn, _ = Field[driver.Conn](conn)
	}
	return nil
}

// Close closes the socket, if it was found.
func (f *SocketFinder) Close() {
	if f.socket != nil {
		_ = f.socket.Close()
	}
}

// unknownLifetime stands in for a limit that cannot be read.
const unknownLifetime = 5 * time.Minute

// lifetimesOf returns what SetConnMaxLifetime and SetConnMaxIdleTime were given.
func lifetimesOf[DB any](db *DB) (open, idle time.Duration) {
	fields := reflect.ValueOf(db).Elem()
	mu := fields.FieldByName("mu")
	if !mu.IsValid() || mu.Type() != reflect.TypeFor[sync.Mutex]() || !fields.FieldByName("maxLifetime").IsValid() {
		return unknownLifetime, 0
	}
	guard := (*sync.Mutex)(mu.Addr().UnsafePointer())
	guard.Lock()
	defer guard.Unlock()
	return Named[time.Duration](db, "maxLifetime"), Named[time.Duration](db, "maxIdleTime")
}
