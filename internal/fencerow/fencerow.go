// Package fencerow locks a key's row in sqllock_fences, inside a caller's
// transaction. Transactions that lock one key run one at a time, whether they
// come from txlock or from the guard of a lease. A txlock also keeps out uniquekey's
// leases: txlock.go says how, and standin.go how it waits for one.
package fencerow

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/reap"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var files embed.FS

var (
	statement     = stmt.Load(files)
	write         = statement("write")
	writeLabelled = statement("write_labelled", dialect.Sessions)
	claim         = statement("claim", dialect.SilentSnapshots)
	claimLabelled = statement("claim_labelled", dialect.SilentSnapshots)
	create        = statement("create", dialect.Sessions)
	ensure        = statement("ensure", dialect.LockTable)
	share         = statement("share", dialect.Sessions)
	rollsBack     = statement("timeout_rolls_back", dialect.SessionLimits)
)

// A Tx is a caller's transaction, and how it is to lock.
type Tx struct {
	Store *store.Store
	store.Querier
	// Fresh means that it has read nothing yet, so it has no snapshot to check.
	Fresh bool
	// Labels is how many keys it is known to have guarded before.
	Labels int
	// Deadline, if set, is when to stop waiting with driver.ErrBusy. The
	// transaction is then still usable.
	Deadline time.Time
	// Patient means that the deadline is ours, and not the caller's. It then yields to
	// the session's own limit on a wait, and where no try is safe.
	Patient bool
	// InPlace means that it cannot start again. Postgres must then see all of its wait,
	// to find a deadlock, and the transaction is not usable after the deadline.
	InPlace bool
	// Restarts means that it will be rolled back at once if a txlock returns ErrLeased.
	Restarts bool
	// Leases are those that it is known to hold, besides the context's.
	Leases []held.Key
	// SQL is the transaction, if that is known.
	SQL *sql.Tx

	seized *seized
}

// A RowError is a failure to lock one key's row.
type RowError struct {
	Key string
	error
}

func (e RowError) Unwrap() error { return e.error }

func (t Tx) lockAll(ctx context.Context, rows []row) error {
	reap.Soon(t.Store)
	if err := t.Store.Vet(ctx, t); err != nil {
		return err
	}
	if slices.ContainsFunc(rows, func(k row) bool { return k.seizes }) {
		t.seized = seizedIn(t.SQL)
	}
	// A look at the snapshot starts one, so it comes after the last wait.
	compared := !t.Fresh && compare.In(t.Store.Dialect())
	for _, k := range rows {
		lock := t.await
		if k.seizes {
			lock = t.seize
		}
		if err := lock(ctx, k, compared); err != nil {
			return RowError{k.Name, explainStale(err)}
		}
		if k.Leased() {
			k.Fenced.Store(true)
		}
	}
	if !compared {
		return nil
	}
	for _, k := range rows {
		err := t.checkSnapshot(ctx, k)
		if err == nil && !k.Shared {
			err = t.lockRow(ctx, k, false)
		}
		if err != nil {
			return RowError{k.Name, explainStale(err)}
		}
	}
	return nil
}

// await locks k's row, unless the deadline passes first.
func (t Tx) await(ctx context.Context, k row, unchanged bool) error {
	if waits := t.Deadline.IsZero() || time.Until(t.Deadline) > 0; waits && !keys.OnlyTried(k.Name) {
		defer NoteSoon(t.Store, k.Name)()
	}
	if !t.Deadline.IsZero() {
		err := t.tryUntilDeadline(ctx, k, unchanged)
		// Where no try is safe, the holder of the lease waits rather than fail.
		mustWait := errors.Is(err, errOwnLimit) || errors.Is(err, errTryRollsBack) && (k.Leased() || t.Patient)
		if errors.Is(err, errUnseen) {
			return t.waitUntilDeadline(ctx, k)
		}
		if !mustWait {
			return err
		}
	}
	return t.wait(ctx, k, unchanged)
}

func (t Tx) wait(ctx context.Context, k row, unchanged bool) error {
	return evicting(ctx, t.Store, k, func(ctx context.Context) error {
		for backoff := pause.AfterRace(); ; {
			err := t.lockRow(ctx, k, unchanged)
			if !t.mayRepeat(ctx, err) || k.Leased() && k.Verify() != nil {
				return err
			}
			if err := backoff.Wait(ctx); err != nil {
				return err
			}
		}
	})
}

// mayRepeat reports whether err is the server's own limit on a wait, and has
// undone nothing but the statement.
func (t Tx) mayRepeat(ctx context.Context, err error) bool {
	if t.Store.Dialect().Has(dialect.SingleWriter) {
		return store.Is(err, store.Conflict) && !store.Is(err, store.Stale)
	}
	whole := true
	if store.Is(err, store.LockTimeout) && rollsBack.In(t.Store.Dialect()) {
		_ = t.Query(ctx, rollsBack, store.Into(&whole))
	}
	return !whole
}

// lockRow writes the row or, if unchanged is set, only locks it: a transaction
// that has changed a row can no longer see which version its snapshot had.
func (t Tx) lockRow(ctx context.Context, k row, unchanged bool) (err error) {
	name := []byte(k.Name)
	keyTag, ownerTag := k.tags()
	switch {
	case k.Shared && !t.Store.Dialect().Has(dialect.SingleWriter):
		return t.shareRow(ctx, k)
	case k.seizes && takeFence.In(t.Store.Dialect()):
		return t.takeInFunction(ctx, k.Name, false)
	case k.seizes && !k.guarded && unchanged:
		_, err = t.Exec(ctx, claimEntering, []byte(entryOf(k.Name)), name)
	case k.seizes && !k.guarded && writeEntering.In(t.Store.Dialect()):
		_, err = t.Exec(ctx, writeEntering, []byte(entryOf(k.Name)), name)
	case unchanged && k.Leased():
		_, err = t.Exec(ctx, claimLabelled, name, k.ID, k.labelRow())
	case unchanged:
		_, err = t.Exec(ctx, claim, name)
	case k.Leased() && writeLabelled.In(t.Store.Dialect()):
		_, err = t.Exec(ctx, writeLabelled, name, k.ID, keyTag, ownerTag)
	default:
		_, err = t.Exec(ctx, write, name)
	}
	return err
}

func (t Tx) shareRow(ctx context.Context, k row) (err error) {
	name := []byte(k.Name)
	keyTag, ownerTag := k.tags()
	t.createRow(ctx, name)
	if t.Store.Dialect().Has(dialect.DirtyReads) {
		_, err = t.Exec(ctx, writeLabelled, []byte(keys.Child(k.Name, keys.Reader, k.ID)), k.ID, keyTag, ownerTag)
		if err == nil {
			_, err = t.Exec(ctx, share, name)
		}
		return err
	}
	for locked := (store.Result{}); locked.Rows == 0 && err == nil; { // again if it is reaped in between
		_, err = t.Exec(ctx, ensure, name, keyTag, ownerTag)
		if err == nil {
			locked, err = t.Exec(ctx, share, name)
		}
	}
	return err
}

// createRow commits the row, since one first made inside the transaction would
// keep the other readers out until that ends. Nothing worse follows if it fails.
func (t Tx) createRow(ctx context.Context, name []byte) {
	ctx, cancel := context.WithTimeout(ctx, pause.Slow)
	defer cancel()
	_ = t.Store.Vital(ctx, func(c *store.Conn) error {
		_, err := c.Exec(ctx, create, name)
		return err
	})
}

func explainStale(err error) error {
	if store.Is(err, store.Stale) {
		return fmt.Errorf("%w: %w", ErrStaleSnapshot, err)
	}
	return err
}
