package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// audit holds what the buyers were told against what the database has.
func audit(ctx context.Context, db database, answers []answer) error {
	var told, inconsistent int
	for i := 0; i < len(answers); i += 2 {
		a, b := answers[i], answers[i+1]
		if a.status == http.StatusAccepted {
			told++
		}
		if a.status != b.status || a.body != b.body {
			inconsistent++
		}
	}

	var items, remaining, orders, users, invoices, highest int
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(200 * time.Millisecond) {
		err := db.QueryRowContext(ctx, `
			SELECT (SELECT items FROM flashsale_sale), (SELECT sum(remaining) FROM flashsale_stock),
			       count(*), count(DISTINCT user_id), count(DISTINCT invoice), coalesce(max(invoice), 0)
			FROM flashsale_orders`).Scan(&items, &remaining, &orders, &users, &invoices, &highest)
		if err != nil {
			return err
		}
		if invoices == orders || time.Now().After(deadline) { // confirmation is asynchronous
			break
		}
	}
	fmt.Printf("audit: %d orders by %d users, %d of %d items left, %d invoices numbered up to %d\n", orders, users, remaining, items, invoices, highest)
	fmt.Printf("audit: %d buyers were told of an order, and %d got two different answers\n", told, inconsistent)
	if orders != min(items, len(answers)/2) || orders+remaining != items || users != orders || told != orders ||
		inconsistent > 0 || invoices != orders || highest != orders {
		return errors.New("audit failed")
	}
	fmt.Println("audit passed")
	return nil
}
