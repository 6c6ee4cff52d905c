package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/tasks"
)

// A Receipt is the value of a task.
type Receipt struct {
	User  string
	Cents int64
}

const receipt = tasks.Kind[Receipt]("receipt")

var errNoFunds = errors.New("the wallet has too little")

type shop struct{ *sqllock.Client }

func (s shop) register(ctx context.Context, mux *http.ServeMux) error {
	once := s.Requests.TxMiddleware(user)
	mux.Handle("POST /top-ups", once(withCents(s.topUp)))
	mux.Handle("POST /orders", once(withCents(s.order)))
	return errors.Join(
		s.RunOnce(ctx, "create the tables", createTables),
		receipt.Handle(s.Tasks, sendReceipt),
		s.Cron.AddTx("statements", "0 2 * * *", writeStatements),
	)
}

func createTables(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, `
		CREATE TABLE entries (wallet TEXT NOT NULL, cents BIGINT NOT NULL);
		CREATE TABLE statements (wallet TEXT NOT NULL, day TEXT NOT NULL, balance BIGINT NOT NULL)`)
	return err
}

// user stands in for authentication: it believes the X-User header.
func user(r *http.Request) string { return r.Header.Get("X-User") }

// withCents runs inside the middleware's transaction, which a status of 400 or above rolls back.
func withCents(do func(ctx context.Context, user string, cents int64) (balance int64, err error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		cents, err := strconv.ParseInt(r.FormValue("cents"), 10, 32)
		if err != nil || cents <= 0 {
			http.Error(w, "cents must be a positive number", http.StatusBadRequest)
			return
		}
		switch balance, err := do(r.Context(), user(r), cents); {
		case errors.Is(err, errNoFunds):
			http.Error(w, err.Error(), http.StatusPaymentRequired)
		case err != nil:
			idempotency.Fail(r.Context(), err)
		default:
			fmt.Fprintln(w, "balance:", balance)
		}
	}
}

// topUp adds cents, which may be negative. No other change to the wallet comes between its read and its write.
func (s shop) topUp(ctx context.Context, user string, cents int64) (balance int64, err error) {
	err = s.LockTx(ctx, "wallet:"+user, func(ctx context.Context, tx *sql.Tx) error {
		if err := tx.QueryRowContext(ctx, "SELECT coalesce(sum(cents), 0) FROM entries WHERE wallet = $1", user).Scan(&balance); err != nil {
			return err
		}
		balance += cents
		if balance < 0 {
			return errNoFunds
		}
		_, err := tx.ExecContext(ctx, "INSERT INTO entries (wallet, cents) VALUES ($1, $2)", user, cents)
		return err
	})
	return balance, err
}

// order commits the debit, the task and the response together.
func (s shop) order(ctx context.Context, user string, cents int64) (balance int64, err error) {
	if balance, err = s.topUp(ctx, user, -cents); err != nil {
		return 0, err
	}
	return balance, receipt.Enqueue(ctx, s.Tasks, idempotency.IDFrom(ctx), Receipt{user, cents})
}

func sendReceipt(_ context.Context, _ tasks.Task, r Receipt) error {
	slog.Info("sent a receipt", "user", r.User, "cents", r.Cents)
	return nil
}

func writeStatements(ctx context.Context, tx *sql.Tx, run scheduler.Run) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO statements SELECT wallet, $1, sum(cents) FROM entries GROUP BY wallet", run.Tick.Format("2006-01-02"))
	return err
}
