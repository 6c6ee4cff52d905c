package store

import (
	"database/sql"
	"database/sql/driver"
	"net"
	"reflect"
	"sync"
	"time"
)

// database/sql and its drivers keep to themselves a few things that we need: a
// pool's connector, a connection's socket, a transaction's native form. This file
// reads them. Each use has a test that fails if a new version hides the field.

// maxWrappers bounds how many wrappers, such as those for tracing, Unwrap looks through.
const maxWrappers = 4

// Field returns the first field of type T in a struct, or in the one that v points to.
func Field[T any](v any) (found T, ok bool) {
	s := reflect.Indirect(reflect.ValueOf(v))
	if s.Kind() != reflect.Struct {
		return found, false
	}
	if !s.CanAddr() {
		addressable := reflect.New(s.Type()).Elem()
		addressable.Set(s)
		s = addressable
	}
	for i := range s.NumField() {
		if f := s.Field(i); f.Type() == reflect.TypeFor[T]() && !f.IsZero() {
			return *(*T)(f.Addr().UnsafePointer()), true
		}
	}
	return found, false
}

// Named returns the field of that name in the struct that v points to, or T's zero value.
func Named[T, S any](v *S, name string) (found T) {
	if f := reflect.ValueOf(v).Elem().FieldByName(name); f.IsValid() && f.Type() == reflect.TypeFor[T]() {
		return *(*T)(f.Addr().UnsafePointer())
	}
	return found
}

// Unwrap follows fields of the interface type Via from v until it meets one of type T.
func Unwrap[Via, T any](v any) (found T, ok bool) {
	for range maxWrappers {
		if v, ok = Field[Via](v); !ok {
			break
		}
		if found, ok = Field[T](v); ok {
			break
		}
	}
	return found, ok
}

// SocketOf returns the socket of a driver's connection, or nil if it is not from
// that package.
func SocketOf(driverConn any, pkg string) net.Conn {
	if reflect.Indirect(reflect.ValueOf(driverConn)).Type().PkgPath() != pkg {
		return nil
	}
	socket, _ := Field[net.Conn](driverConn)
	return Beneath(socket)
}

// Beneath returns the socket under a TLS connection, whose own Close may block.
func Beneath(socket net.Conn) net.Conn {
	if layered, ok := socket.(interface{ NetConn() net.Conn }); ok {
		return layered.NetConn()
	}
	return socket
}

// A SocketFinder finds the socket of a caller's transaction. It is scanned into, as
// only during a scan is database/sql sure not to end the transaction beside it.
type SocketFinder struct {
	tx     Execer
	socket net.Conn
}

// NewSocketFinder takes a Querier from [Store.In].
func NewSocketFinder(q Querier) *SocketFinder {
	f, _ := q.(foreign)
	return &SocketFinder{tx: f.tx}
}

// Scan implements sql.Scanner, and ignores the value.
func (f *SocketFinder) Scan(any) error {
	if tx := Unwrapped(f.tx); tx != nil {
		driverTx, _ := Field[driver.Tx](tx)
		firstFields(driverTx, func(inner any) bool {
			socket, ok := Field[net.Conn](inner)
			f.socket = Beneath(socket)
			return ok
		})
	}
	return nil
}

// Unwrapped returns the *sql.Tx that tx is or wraps, or nil.
func Unwrapped(tx Execer) (found *sql.Tx) {
	firstFields(tx, func(inner any) (ok bool) {
		found, ok = inner.(*sql.Tx)
		return ok
	})
	return found
}

// firstFields gives visit each pointer that it meets, until that returns true. It
// follows first fields, which is where a wrapper keeps what it wraps.
func firstFields(from any, visit func(pointer any) bool) {
	v := reflect.ValueOf(from)
	for range 3 * maxWrappers {
		switch {
		case v.Kind() == reflect.Interface:
			v = v.Elem()
		case v.Kind() == reflect.Struct && v.NumField() > 0:
			v = v.Field(0)
		case v.Kind() != reflect.Pointer || v.IsNil() || visit(reflect.NewAt(v.Type().Elem(), v.UnsafePointer()).Interface()):
			return
		default:
			v = v.Elem()
		}
	}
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
