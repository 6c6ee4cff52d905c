package chaos

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
)

const permits = 2

var (
	allWorkloads = []string{"exclusive", "brief", "read-write", "permits", "multi-key", "fair", "leader", "order", "charge", "job", "tx-job"}
	registers    = []string{"exclusive", "read-write", "fair", "leader", "a", "b", "c"}
	schema       = []string{
		"CREATE TABLE registers (name VARCHAR(16) PRIMARY KEY, value BIGINT NOT NULL)",
		// What committed, whether or not its worker heard.
		"CREATE TABLE increments (id VARCHAR(32), name VARCHAR(16), seen BIGINT, token BIGINT)",
		"CREATE TABLE effects (workload VARCHAR(16), name VARCHAR(32), id VARCHAR(32))",
	}
)

func (w *worker) start(name string) error {
	var step func(*event) error
	switch name {
	case "job", "tx-job":
		return w.schedule(name)
	case "order", "charge":
		g, err := idempotency.New(w.db.Handle, idempotency.WithTTL(ttl))
		if err != nil {
			return err
		}
		step = func(e *event) error { return w.submit(g, e) }
	case "leader":
		candidate, err := election.New(w.db.Handle, w.locker, name)
		if err != nil {
			return err
		}
		step = func(e *event) error {
			e.Keys, e.Write = []string{name}, true
			return candidate.Run(context.Background(), func(ctx context.Context) error { return w.critical(ctx, e) })
		}
	case "brief":
		step = w.holdBriefly
		go w.repeat(name, step)
	default:
		step = w.takeLock
	}
	go w.repeat(name, step)
	return nil
}

func (w *worker) repeat(name string, step func(*event) error) {
	for {
		woken := w.alarm()
		e := event{Type: "return", Workload: name, ID: rand.Text(), Call: now()}
		if err := step(&e); err != nil {
			e.Err = err.Error()
		}
		e.Return = now()
		emit(e)
		w.rest(woken)
	}
}

// holdBriefly makes the exclusive workload's key pass between a process's callers.
func (w *worker) holdBriefly(e *event) error {
	e.Keys, e.Write = []string{"exclusive"}, true
	return w.locker.Do(context.Background(), e.Keys[0], func(context.Context) error {
		e.From = now()
		w.pause(time.Millisecond)
		e.To = now()
		return nil
	})
}

func (w *worker) takeLock(e *event) error {
	var opts []lock.Option
	e.Keys, e.Write = []string{e.Workload}, true
	switch e.Workload {
	case "read-write":
		if e.Write = w.intN(2) == 0; !e.Write {
			opts = append(opts, lock.Shared())
		}
	case "permits":
		e.Write, opts = false, append(opts, lock.WithPermits(permits))
	case "multi-key":
		first := w.intN(3)
		e.Keys = []string{"abc"[first : first+1], "bca"[first : first+1]}
	case "fair":
		opts = append(opts, lock.Fair())
	}
	stillWaiting := time.AfterFunc(3*time.Millisecond, func() { w.reach(waiting) })
	defer stillWaiting.Stop()
	return w.locker.DoAll(context.Background(), e.Keys, func(ctx context.Context) error {
		stillWaiting.Stop()
		return w.critical(ctx, e)
	}, opts...)
}

// critical ignores the end of its lease, as a process that has been frozen does.
// Only the guard stands between it and its successor.
func (w *worker) critical(lease context.Context, e *event) error {
	if e.From != 0 { // a second term, after the first was lost
		*e = event{Type: e.Type, Workload: e.Workload, ID: rand.Text(), Keys: e.Keys, Write: e.Write, Call: now()}
	}
	e.From = now()
	defer func() { e.To = now() }()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(lease), 10*ttl)
	defer cancel()
	if e.Workload == "permits" {
		w.reach(holding)
		w.pause(w.Hold)
		return nil
	}
	held, _ := lock.FromContext(ctx)
	token, err := held.Token(ctx)
	if err != nil && !slices.Contains([]string{"redis", "careless"}, strings.Fields(w.Strategy)[0]) { // those have none
		return err
	}
	w.reach(holding)
	emit(event{Type: "call", Workload: e.Workload, ID: e.ID, Call: e.Call})

	tx, err := w.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if !w.Unguarded {
		if err := fence.Guard(ctx, w.db.Handle, tx); err != nil {
			return err
		}
	}
	if err := w.increment(ctx, tx, e, token); err != nil {
		return err
	}
	e.Sent = now()
	err = tx.Commit()
	e.Acked = err == nil
	return err
}

// increment reads and then writes, so the database alone would let an update be lost.
func (w *worker) increment(ctx context.Context, tx *sql.Tx, e *event, token int64) error {
	e.Read = map[string]int64{}
	for _, key := range e.Keys {
		var value int64
		if err := tx.QueryRowContext(ctx, w.db.SQL("SELECT value FROM registers WHERE name = ?"), key).Scan(&value); err != nil {
			return err
		}
		e.Read[key] = value
	}
	w.reach(guarded)
	w.pause(w.Hold)
	for key, value := range e.Read {
		if !e.Write {
			break
		}
		if _, err := tx.ExecContext(ctx, w.db.SQL("UPDATE registers SET value = ? WHERE name = ?"), value+1, key); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, w.db.SQL("INSERT INTO increments VALUES (?, ?, ?, ?)"), e.ID, key, value, token); err != nil {
			return err
		}
	}
	return nil
}

// submit takes its key from the clock, so that workers collide and retry.
func (w *worker) submit(g *idempotency.Guard, e *event) error {
	ctx, cancel := context.WithTimeout(context.Background(), ttl)
	defer cancel()
	req := idempotency.Request{Scope: e.Workload, Key: fmt.Sprint(now() / int64(time.Second))}
	var result idempotency.Result
	var err error
	if e.Workload == "order" {
		result, err = g.DoTx(ctx, req, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
			return []byte(e.ID), w.effect(ctx, tx, e.Workload, req.Key, e.ID)
		})
	} else {
		result, err = g.Do(ctx, req, func(context.Context) ([]byte, error) {
			emit(event{Type: "effect", Workload: e.Workload, Keys: []string{req.Key}, ID: e.ID, Call: now()})
			w.reach(holding)
			return []byte(e.ID), nil
		})
	}
	e.Keys, e.Value, e.Acked = []string{req.Key}, string(result.Value), err == nil
	return err
}

func (w *worker) effect(ctx context.Context, tx *sql.Tx, workload, name, id string) error {
	_, err := tx.ExecContext(ctx, w.db.SQL("INSERT INTO effects VALUES (?, ?, ?)"), workload, name, id)
	w.reach(inJob)
	return err
}

func (w *worker) schedule(name string) error {
	s, err := scheduler.New(w.db.Handle, w.locker, scheduler.WithHook(func(r scheduler.Record) {
		if r.Outcome == scheduler.Succeeded {
			emit(event{Type: "return", Workload: name, Return: now()})
		}
	}))
	if err != nil {
		return err
	}
	if name == "job" {
		err = s.Add(name, "* * * * * *", func(_ context.Context, run scheduler.Run) error {
			emit(event{Type: "effect", Workload: name, Keys: []string{fmt.Sprint(run.Tick.Unix())}, Call: now()})
			w.reach(holding)
			return nil
		})
	} else {
		err = s.AddTx(name, "* * * * * *", func(ctx context.Context, tx *sql.Tx, run scheduler.Run) error {
			return w.effect(ctx, tx, name, fmt.Sprint(run.Tick.Unix()), rand.Text())
		})
	}
	go func() { panic(s.Run(context.Background())) }()
	return err
}
