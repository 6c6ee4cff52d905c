package txn

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sqllock/sqllock/internal/stmt"
)

//go:embed *.sql
var files embed.FS

var (
	statement  = stmt.Load(files)
	savepoint  = statement("savepoint")
	rollbackTo = statement("rollback_to_savepoint")
	release    = statement("release_savepoint")
)

// inSavepoint calls fn so that its error undoes only its own writes.
func (s *scope) inSavepoint(ctx context.Context, fn func(context.Context, *sql.Tx) error) (err error) {
	t := s.tx
	var lockedBefore int
	err = t.exec(ctx, func() error {
		err := s.send(ctx, savepoint)
		if err == nil {
			lockedBefore = t.countSavepoint(1)
		}
		return err
	})
	if err != nil {
		return err
	}
	succeeded := false
	defer func() {
		detached := context.WithoutCancel(ctx)
		t.noteConflict(err)
		failure := t.exec(detached, func() error {
			defer t.countSavepoint(-1)
			if succeeded {
				return s.send(detached, release)
			}
			return s.rollBack(detached, lockedBefore)
		})
		if errors.Is(failure, errCommitted) { // the function was left running by a call that had joined
			failure = fmt.Errorf("sqllock: %w", sql.ErrTxDone)
		}
		if failure != nil {
			t.abandon(failure)
			err = cmp.Or(err, ctx.Err(), failure)
		}
	}()
	err = fn(s.attach(ctx), t.sql)
	succeeded = err == nil
	return err
}

func (s *scope) send(ctx context.Context, st *stmt.Statement) error {
	store := s.tx.Store()
	// MySQL replaces a savepoint of the same name, and a name cannot be a parameter.
	_, err := s.tx.sql.ExecContext(ctx, strings.Replace(st.Text(store.Dialect()), "@depth", strconv.Itoa(s.depth), 1))
	return store.Explain(ctx, err)
}

// countSavepoint returns how many rows have been locked in the open savepoints.
func (t *Tx) countSavepoint(delta int) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.locks.savepoints += delta
	if t.locks.savepoints == 0 {
		t.locks.inSavepoints = nil
	}
	return len(t.locks.inSavepoints)
}

// rollBack undoes the savepoint, and keeps the rows that were locked inside it.
func (s *scope) rollBack(ctx context.Context, lockedBefore int) error {
	t := s.tx
	undo := func() error {
		if err := s.send(ctx, rollbackTo); err != nil {
			return err
		}
		return s.send(ctx, release)
	}
	for handle, keys := range byHandle(slices.Clone(t.locks.inSavepoints[lockedBefore:])) {
		in, inner := t.rows(handle, nil), undo
		undo = func() error { return in.KeepThrough(ctx, keys, inner) }
	}
	return undo()
}

// abandon keeps what is left of the transaction from committing.
func (t *Tx) abandon(cause error) {
	t.mu.Lock()
	wasOpen := t.state == open
	if wasOpen {
		t.markRolledBack(cause)
	}
	t.mu.Unlock()
	if wasOpen {
		_ = t.sql.Rollback()
	}
}
