package main

import (
	"context"
	"database/sql"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/scheduler"
)

const invoiceBatch = 200

// confirmOrders gives each new order the next invoice number. Anything else that
// issues invoices would take the same lock.
func (s *shop) confirmOrders(ctx context.Context, _ scheduler.Run) error {
	return s.locker.Do(ctx, "invoice-numbers", func(ctx context.Context) error {
		for {
			if n, err := s.confirmBatch(ctx); err != nil || n < invoiceBatch {
				return err
			}
		}
	})
}

// confirmBatch leaves no gap, as a sequence would after a rollback: a number is
// drawn and used in one transaction, and the guard lets those run only one at a time.
func (s *shop) confirmBatch(ctx context.Context) (int, error) {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return 0, err
	}
	defer tx.Rollback()
	if err := fence.Guard(ctx, s.db.handle, tx); err != nil {
		return 0, err
	}
	var last int
	if err := tx.QueryRowContext(ctx, "SELECT coalesce(max(invoice), 0) FROM flashsale_orders").Scan(&last); err != nil {
		return 0, err
	}
	users, err := s.unconfirmed(ctx, tx)
	if err != nil {
		return 0, err
	}
	for i, id := range users {
		if _, err := s.db.changed(ctx, tx, "UPDATE flashsale_orders SET invoice = $1 WHERE user_id = $2", last+1+i, id); err != nil {
			return 0, err
		}
	}
	return len(users), tx.Commit()
}

func (s *shop) unconfirmed(ctx context.Context, tx *sql.Tx) (users []int64, err error) {
	rows, err := tx.QueryContext(ctx, s.db.sql("SELECT user_id FROM flashsale_orders WHERE invoice IS NULL LIMIT $1"), invoiceBatch)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return nil, err
		}
		users = append(users, id)
	}
	return users, rows.Err()
}
