package main

import (
	"context"
	"database/sql"

	"github.com/sqllock/sqllock/tasks"
)

const invoiceBatch = 200

// confirmation is what every order enqueues. They share one key, so a burst of orders
// merges into a few runs, and only one run at a time draws invoice numbers.
var confirmation = tasks.Request{Kind: "confirm-orders", Key: "invoice-numbers"}

// confirmOrders gives each new order the next invoice number. It leaves no gap, as a
// sequence would after a rollback: a number is drawn and used in one transaction.
func (s *shop) confirmOrders(ctx context.Context, tx *sql.Tx, _ tasks.Task) error {
	var last int
	if err := tx.QueryRowContext(ctx, "SELECT coalesce(max(invoice), 0) FROM flashsale_orders").Scan(&last); err != nil {
		return err
	}
	users, err := s.unconfirmed(ctx, tx)
	if err != nil {
		return err
	}
	for i, id := range users {
		if _, err := s.db.changed(ctx, tx, "UPDATE flashsale_orders SET invoice = $1 WHERE user_id = $2", last+1+i, id); err != nil {
			return err
		}
	}
	if len(users) < invoiceBatch {
		return nil
	}
	return s.Tasks.EnqueueIn(ctx, tx, confirmation) // there may be more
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
