package pgdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sqllock/sqllock/internal/store"
)

// inspect finds nothing in a driver it does not know, which then counts as pooled.
func inspect(driverConn any) store.Wire {
	if ours, ok := driverConn.(*batchConn); ok {
		driverConn = ours.pgxConn
	}
	c, ok := driverConn.(*stdlib.Conn)
	if !ok {
		return store.WireOf(driverConn)
	}
	return store.Wire{
		PID:    int64(c.Conn().PgConn().PID()),
		Socket: store.Beneath(c.Conn().PgConn().Conn()),
		Await: func(ctx context.Context) error {
			_, err := c.Conn().WaitForNotification(ctx)
			return err
		},
		Destroy: func() {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_ = c.Conn().Close(ctx)
		},
	}
}
