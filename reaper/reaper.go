package reaper

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/reap"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/sqldb"
)

// Run reaps whenever no instance has for interval, until ctx ends, and then
// returns nil. Failures are logged and tried again. The built-in reaper's
// interval is 30 seconds.
func Run(ctx context.Context, db *sqldb.DB, interval time.Duration) error {
	if interval <= 0 {
		return fmt.Errorf("sqllock: the reaper's interval is %v, and must be positive", interval)
	}
	s := store.Of(db)
	if err := cmp.Or(s.Mistake(), pause.CheckUnit("sqllock: the reaper's interval", interval)); err != nil {
		return err
	}
	defer s.Use()(context.WithoutCancel(ctx))
	reap.Run(ctx, s, interval)
	s.Options().OnReap.Flush(context.WithoutCancel(ctx))
	return nil
}

// Once reaps now, after any cleanup that is under way, and returns how many rows it
// deleted from each table.
func Once(ctx context.Context, db *sqldb.DB) (map[string]int64, error) {
	for {
		deleted, _, err := reap.IfDue(ctx, store.Of(db), 0)
		if deleted != nil || err != nil {
			store.Of(db).Options().OnReap.Flush(ctx)
			return deleted, err
		}
		if err := pause.For(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}
