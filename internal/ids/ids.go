// Package ids mends the sequence that orders the requests for tasks. On Postgres it falls
// behind its table when rows are copied without it, as by logical replication.
package ids

import (
	"context"
	"embed"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var files embed.FS

var (
	statement = stmt.Load(files)
	behind    = statement("behind", dialect.Sequences)
	lockTable = statement("lock_table", dialect.Sequences)
	mend      = statement("mend", dialect.Sequences)
)

// Mend reports whether the sequence was behind. It only reads unless it is. A user that may
// not read the sequence finds nothing.
func Mend(ctx context.Context, s *store.Store) (was bool, err error) {
	if !behind.In(s.Dialect()) {
		return false, nil
	}
	const patience = pause.Silent
	check := func(c *store.Conn) error { return c.Query(ctx, behind, store.Into(&was)) }
	if err := s.Run(ctx, check); err != nil || !was {
		return false, err
	}
	for began := time.Now(); ; {
		err = s.Run(ctx, func(c *store.Conn) error {
			return c.Tx(ctx, patience, func() error {
				_, err := c.Exec(ctx, lockTable) // an exchange must not delete a request by the id that it had
				if err == nil {
					_, err = c.Exec(ctx, mend)
				}
				return err
			})
		})
		if !store.Is(err, store.LockTimeout) || time.Since(began) > patience {
			break
		}
	}
	if err != nil {
		return true, fmt.Errorf("sqllock: the ids of sqllock_task_requests have fallen behind, so tasks may run out of order; migrate as the table's owner: %w", err)
	}
	return true, nil
}
