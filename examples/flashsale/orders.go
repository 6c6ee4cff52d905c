package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/sqllock/sqllock"
)

type order struct {
	Reference string `json:"reference"`
	// Invoice is set once the order has been confirmed.
	Invoice *int64 `json:"invoice"`
}

// user stands in for authentication: it believes the X-User header.
func user(r *http.Request) (id int64, ok bool) {
	id, err := strconv.ParseInt(r.Header.Get("X-User"), 10, 64)
	return id, err == nil
}

func scope(r *http.Request) string {
	if id, ok := user(r); ok {
		return "flashsale user " + strconv.FormatInt(id, 10)
	}
	return ""
}

// placeOrder runs inside TxMiddleware, so a retry of an order that was placed is
// answered before it gets here, and any status from 400 up undoes its writes.
func (s *shop) placeOrder(w http.ResponseWriter, r *http.Request) {
	if now := time.Now().Unix(); now < s.opens || now >= s.closes {
		http.Error(w, "the sale is not open", http.StatusForbidden)
		return
	}
	if s.soldOut.Load() {
		http.Error(w, "sold out", http.StatusGone)
		return
	}
	ctx := r.Context()
	tx, _ := sqllock.TxFrom(ctx)
	id, _ := user(r)
	placed := order{Reference: rand.Text()}

	// The primary key, not a lock, keeps it to one order for each user.
	first, err := s.db.changed(ctx, tx, "INSERT INTO flashsale_orders (user_id, reference) VALUES ($1, $2) ON CONFLICT DO NOTHING", id, placed.Reference)
	if err == nil && first {
		err = s.takeItem(ctx, tx)
	}
	if err == nil && first {
		err = s.Tasks.EnqueueIn(ctx, tx, confirmation) // it counts only if the order commits
	}
	switch {
	case errors.Is(err, sql.ErrNoRows):
		s.soldOut.Store(true)
		http.Error(w, "sold out", http.StatusGone)
	case err != nil:
		fail(w, err)
	case !first:
		http.Error(w, "one order for each user", http.StatusForbidden)
	default:
		reply(w, http.StatusAccepted, placed)
	}
}

// takeItem returns sql.ErrNoRows only when every segment is empty for good.
func (s *shop) takeItem(ctx context.Context, tx *sql.Tx) error {
	const find = "SELECT segment FROM flashsale_stock WHERE remaining > 0 ORDER BY segment LIMIT 1 FOR UPDATE"
	var segment int
	err := tx.QueryRowContext(ctx, s.db.sql(find+" SKIP LOCKED")).Scan(&segment)
	if errors.Is(err, sql.ErrNoRows) {
		// A skipped segment may have stock, or get it back in a rollback. Wait and see.
		err = tx.QueryRowContext(ctx, s.db.sql(find)).Scan(&segment)
	}
	if err == nil {
		_, err = s.db.changed(ctx, tx, "UPDATE flashsale_stock SET remaining = remaining - 1 WHERE segment = $1", segment)
	}
	return err
}

func (s *shop) showOrder(w http.ResponseWriter, r *http.Request) {
	id, ok := user(r)
	if !ok {
		http.Error(w, "X-User must be a number", http.StatusBadRequest)
		return
	}
	var o order
	switch err := s.db.QueryRowContext(r.Context(), s.db.sql("SELECT reference, invoice FROM flashsale_orders WHERE user_id = $1"), id).Scan(&o.Reference, &o.Invoice); {
	case errors.Is(err, sql.ErrNoRows):
		http.NotFound(w, r)
	case err != nil:
		fail(w, err)
	default:
		reply(w, http.StatusOK, o)
	}
}

func reply(w http.ResponseWriter, status int, o order) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(o) // a client that has gone will retry
}

func fail(w http.ResponseWriter, err error) {
	slog.Warn("request failed", "error", err)
	http.Error(w, "try again", http.StatusServiceUnavailable)
}
