package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/txlock"
)

func init() {
	commands["txlock"] = func(ctx context.Context, args []string) (string, error) { // TX KEY
		return begin(ctx, args[0], func(tx *sql.Tx) error { return txlock.Lock(ctx, db, tx, args[1]) })
	}
	commands["try-txlock"] = func(ctx context.Context, args []string) (string, error) { // TX KEY
		seen, err := begin(ctx, args[0], func(tx *sql.Tx) error { return txlock.TryLock(ctx, db, tx, args[1]) })
		if errors.Is(err, lock.ErrBusy) {
			return "busy", transactions.get(args[0]).Rollback()
		}
		return seen, err
	}
}
