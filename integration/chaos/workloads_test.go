package chaos

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
)

const permits = 2

var (
	allWorkloads = []string{"exclusive", "brief", "read-write", "permits", "multi-key", "fair", "leader", "order", "charge", "job", "tx-job",
		"stored-job", "tenant", "task", "tx-task", "txlock", "txlock-all", "handler", "hang-up"}
	registers = []string{"exclusive", "read-write", "fair", "leader", "a", "b", "c"}
	schema    = []string{
		"CREATE TABLE registers (name VARCHAR(16) PRIMARY KEY, value BIGINT NOT NULL)",
		// What committed, whether or not its worker heard.
		"CREATE TABLE increments (id VARCHAR(32), name VARCHAR(16), seen BIGINT, token BIGINT)",
		"CREATE TABLE effects (workload VARCHAR(16), name VARCHAR(32), id VARCHAR(32))",
		// The requests for tasks that have committed, and that no run has seen.
		"CREATE TABLE unseen (id VARCHAR(32) PRIMARY KEY, name VARCHAR(32))",
	}
)

// A step is one operation of a workload. Its context ends only if its caller hangs up.
type step func(context.Context, *event) error

func (w *worker) start(name string) error {
	if slices.Contains(scheduled, name) || name == "tangle-job" {
		return w.schedule(name)
	}
	running := new(sync.RWMutex)
	w.running[name] = running
	if name == "brief" {
		go w.repeat(name, running)
	}
	go w.repeat(name, running)
	return nil
}

func (w *worker) step(name string) step {
	if slices.Contains(tangles, name) {
		return w.entangle
	}
	switch name {
	case "order", "charge":
		return w.submit
	case "leader":
		return w.lead
	case "brief":
		return w.holdBriefly
	case "txlock", "txlock-all":
		return w.lockInTransaction
	case "handler":
		return w.handle
	case "tenant":
		return w.leaveAndReturn
	case "task", "tx-task":
		return w.enqueue(name)
	case "hang-up":
		return w.hangUp
	}
	return w.takeLock
}

func (w *worker) repeat(name string, running *sync.RWMutex) {
	for {
		woken := w.alarm(name)
		running.RLock()
		err := perform(context.Background(), event{Workload: name}, w.step(name))
		running.RUnlock()
		if errors.Is(err, lock.ErrBusy) || errors.Is(err, fence.ErrStaleSnapshot) { // a user would try again
			w.pause(ttl / 2)
		} else {
			w.rest(woken)
		}
	}
}

// perform runs a step and reports it.
func perform(ctx context.Context, e event, s step) error {
	e.Type, e.ID, e.Call = "return", rand.Text(), now()
	err := s(ctx, &e)
	if err != nil {
		e.Err = err.Error()
	}
	e.Return = now()
	emit(e)
	return err
}

func (w *worker) lead(ctx context.Context, e *event) error {
	candidate, err := election.New(w.db.Handle, w.locker, "leader")
	if err != nil {
		return err
	}
	e.Keys, e.Write = []string{"leader"}, true
	err = candidate.Run(ctx, func(term context.Context) error { return w.critical(ctx, term, e) })
	return cmp.Or(err, ctx.Err()) // Run hides a loss once ctx has ended
}

// holdBriefly makes the exclusive workload's key pass between a process's callers.
func (w *worker) holdBriefly(ctx context.Context, e *event) error {
	e.Keys, e.Write = []string{"exclusive"}, true
	return w.locker.Do(ctx, e.Keys[0], func(context.Context) error {
		e.From = now()
		w.pause(time.Millisecond)
		e.To = now()
		return nil
	})
}

func (w *worker) takeLock(ctx context.Context, e *event) error {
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
		e.Keys = w.twoKeys()
	case "fair":
		opts = append(opts, lock.Fair())
	}
	stillWaiting := time.AfterFunc(3*time.Millisecond, func() { w.reach(waiting) })
	defer stillWaiting.Stop()
	return w.locker.DoAll(ctx, e.Keys, func(lease context.Context) error {
		stillWaiting.Stop()
		return w.critical(ctx, lease, e)
	}, opts...)
}

// twoKeys gives pairs that deadlock if they are locked in the order given.
func (w *worker) twoKeys() []string {
	first := w.intN(3)
	return []string{"abc"[first : first+1], "bca"[first : first+1]}
}

// critical ignores the end of its lease, as a process that has been frozen does.
// Only the guard stands between it and its successor.
func (w *worker) critical(caller, lease context.Context, e *event) error {
	if e.From != 0 { // a second term, after the first was lost
		*e = event{Type: e.Type, Workload: e.Workload, ID: rand.Text(), Keys: e.Keys, Write: e.Write, Impatient: e.Impatient, Call: now()}
	}
	e.From = now()
	defer func() { e.To = now() }()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(lease), 10*ttl)
	defer cancel()
	defer context.AfterFunc(caller, cancel)()
	if e.Workload == "permits" {
		w.reach(holding)
		w.pause(w.Hold)
		return nil
	}
	token, err := w.token(ctx)
	if err != nil {
		return err
	}
	w.reach(holding)
	update := func(ctx context.Context, tx *sql.Tx) error { return w.increment(ctx, tx, e, token, guarded) }
	switch {
	case w.Unguarded:
		err = w.transact(ctx, update)
	case w.intN(2) == 0:
		err = fence.Do(ctx, w.db.Handle, update)
	default:
		err = w.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			if err := fence.Guard(ctx, w.db.Handle, tx); err != nil {
				return err
			}
			return update(ctx, tx)
		})
	}
	e.Acked = err == nil
	return err
}

// token is zero for the drivers that have none.
func (w *worker) token(ctx context.Context) (int64, error) {
	held, _ := lock.FromContext(ctx)
	token, err := held.Token(ctx)
	if slices.Contains([]string{"redis", "careless"}, strings.Fields(w.Strategy)[0]) {
		return token, nil
	}
	return token, err
}

// transact runs fn in a transaction of the application's own.
func (w *worker) transact(ctx context.Context, fn func(context.Context, *sql.Tx) error) error {
	tx, err := w.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := fn(ctx, tx); err != nil {
		return err
	}
	return tx.Commit()
}

// increment reads and then writes, so the database alone would let an update be lost.
func (w *worker) increment(ctx context.Context, tx *sql.Tx, e *event, token int64, point string) error {
	emit(event{Type: "call", Workload: e.Workload, ID: e.ID, Call: e.Call})
	defer func() { e.Sent = now() }()
	e.Read = map[string]int64{}
	for _, key := range e.Keys {
		var value int64
		if err := tx.QueryRowContext(ctx, w.db.SQL("SELECT value FROM registers WHERE name = ?"), key).Scan(&value); err != nil {
			return err
		}
		e.Read[key] = value
	}
	w.reach(point)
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
func (w *worker) submit(ctx context.Context, e *event) error {
	ctx, cancel := context.WithTimeout(ctx, ttl)
	defer cancel()
	req := idempotency.Request{Scope: e.Workload, Key: fmt.Sprint(now() / int64(time.Second))}
	var result idempotency.Result
	var err error
	if e.Workload == "order" {
		result, err = w.requests.DoTx(ctx, req, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
			return []byte(e.ID), w.effect(ctx, tx, e.Workload, req.Key, e.ID)
		})
	} else {
		result, err = w.requests.Do(ctx, req, func(context.Context) ([]byte, error) {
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
