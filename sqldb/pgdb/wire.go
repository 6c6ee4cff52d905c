package pgdb

import (
	"context"
	"net"
	"reflect"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sqllock/sqllock/internal/store"
)

// inspect finds nothing in a driver it does not know, which then counts as pooled.
func inspect(driverConn any) store.Wire {
	c, ok := driverConn.(*stdlib.Conn)
	if !ok {
		return inspectPQ(reflect.Indirect(reflect.ValueOf(driverConn)))
	}
	return store.Wire{
		PID: int64(c.Conn().PgConn().PID()),
		Destroy: func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_ = c.Conn().Close(ctx)
		},
	}
}

// inspectPQ reads what lib/pq does not export. The driver cancels a call by
// asking the server, so on a dead link only its socket can unblock it.
func inspectPQ(conn reflect.Value) (w store.Wire) {
	if conn.Kind() != reflect.Struct || conn.Type().PkgPath() != "github.com/lib/pq" {
		return w
	}
	for _, name := range []string{"pid", "processID"} {
		if f := conn.FieldByName(name); f.IsValid() && f.CanInt() {
			w.PID = f.Int()
		}
	}
	if f := conn.FieldByName("c"); f.IsValid() && f.CanAddr() {
		if socket, ok := reflect.NewAt(f.Type(), f.Addr().UnsafePointer()).Elem().Interface().(net.Conn); ok {
			w.Interrupt = func() { _ = socket.SetDeadline(time.Now()) }
		}
	}
	return w
}
