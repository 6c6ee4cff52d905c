package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
)

type shop struct {
	pool   *sql.DB
	client *sqllock.Client
}

func openShop(ctx context.Context, path string) (_ *shop, err error) {
	pool, err := sqlitedb.Open(path)
	if err != nil {
		return nil, err
	}
	s := &shop{pool: pool}
	_, err = pool.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, visitor TEXT NOT NULL, item TEXT NOT NULL)")
	if err == nil {
		s.client, err = sqllock.Open(ctx, sqlitedb.New(pool))
	}
	if err != nil {
		return nil, errors.Join(err, pool.Close())
	}
	return s, nil
}

func (s *shop) close() {
	s.client.Close(context.Background())
	s.pool.Close()
}

func (s *shop) routes() http.Handler {
	once := s.client.Requests.TxMiddleware(visitor,
		idempotency.WithKey(func(r *http.Request) string { return r.PostFormValue("key") }),
		idempotency.WithWait(10*time.Second), // the second click waits for the first one's redirect
		idempotency.WithMaxRequest(4<<10),
		idempotency.WithErrorHandler(showProblem))

	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", showForm)
	mux.Handle("POST /orders", once(http.HandlerFunc(placeOrder)))
	mux.HandleFunc("GET /orders/{id}", s.showOrder)
	return http.NewCrossOriginProtection().Handler(mux)
}

// visitor stands for the id of a user who has logged in.
func visitor(r *http.Request) string {
	cookie, err := r.Cookie("visitor")
	if err != nil {
		return ""
	}
	return cookie.Value
}

// showForm gives each copy of the form a key of its own.
func showForm(w http.ResponseWriter, r *http.Request) {
	if visitor(r) == "" {
		http.SetCookie(w, &http.Cookie{Name: "visitor", Value: rand.Text(), HttpOnly: true, SameSite: http.SameSiteLaxMode})
	}
	w.Header().Set("Cache-Control", "private, no-cache")
	render(w, http.StatusOK, page{Key: rand.Text()})
}

func placeOrder(w http.ResponseWriter, r *http.Request) {
	item := strings.TrimSpace(r.PostFormValue("item"))
	if item == "" { // a status of 400 or above frees the key, so the form can keep it
		render(w, http.StatusUnprocessableEntity, page{Message: "Name an item.", Key: r.PostFormValue("key")})
		return
	}
	tx, _ := sqllock.TxFrom(r.Context())
	var id int64
	if err := tx.QueryRowContext(r.Context(), "INSERT INTO orders (visitor, item) VALUES (?, ?) RETURNING id", visitor(r), item).Scan(&id); err != nil {
		log.Print(err)
		render(w, http.StatusInternalServerError, page{Message: "The order failed. Try again.", Key: r.PostFormValue("key"), Item: item})
		return
	}
	http.Redirect(w, r, fmt.Sprint("/orders/", id), http.StatusSeeOther)
}

func (s *shop) showOrder(w http.ResponseWriter, r *http.Request) {
	var item string
	err := s.pool.QueryRowContext(r.Context(), "SELECT item FROM orders WHERE id = ? AND visitor = ?", r.PathValue("id"), visitor(r)).Scan(&item)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		render(w, http.StatusNotFound, page{Message: "There is no such order."})
	case err != nil:
		log.Print(err)
		render(w, http.StatusInternalServerError, page{Message: "The order could not be read."})
	default:
		render(w, http.StatusOK, page{Message: "You have ordered " + item + "."})
	}
}

func showProblem(w http.ResponseWriter, r *http.Request, p idempotency.Problem) {
	switch p.Kind {
	case idempotency.ProblemMismatch:
		render(w, p.Status, page{Message: "That form has already placed an order. Send this one to place another.", Key: rand.Text(), Item: r.PostFormValue("item")})
	case idempotency.ProblemInProgress, idempotency.ProblemUnavailable:
		render(w, p.Status, page{Message: "We are busy. It is safe to send the form again.", Key: r.PostFormValue("key"), Item: r.PostFormValue("item")})
	default:
		render(w, p.Status, page{Message: "The order was not placed."})
	}
}
