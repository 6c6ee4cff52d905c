package sessions

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// MySQL has no shared advisory locks. A reader holds a lock of its own, commits
// a row that names it, and then looks for a writer. A writer takes the key's
// lock and then looks for such rows. At least one of the two sees the other.

var (
	tryWriters   = statement("try_writers", dialect.NamedLocks)
	withReaders  = statement("with_readers", dialect.NamedLocks)
	addReader    = statement("add_reader", dialect.NamedLocks)
	removeReader = statement("remove_reader", dialect.NamedLocks)
	isFree       = statement("is_free", dialect.NamedLocks)
)

func (m *Manager) hasReaders() bool {
	return m.purpose == keys.ForLocks && m.store.Dialect().Has(dialect.NamedLocks)
}

func (m *Manager) share(ctx context.Context, r driver.Request) (*Lock, error) {
	r.Shared = false
	// Holding the key's own lock for a moment is how a reader waits for a writer.
	gate, err := m.wait(ctx, r, false)
	if err == nil {
		defer func() { _ = gate.Release(ctx) }()
	} else if !errors.Is(err, ErrNoWait) {
		return nil, err
	}

	own := r
	own.Key = keys.Child(r.Key, keys.Reader, r.ID)
	l, err := m.try(ctx, own)
	if err != nil {
		return nil, err
	}
	name := keys.AdvisoryOf(m.purpose, l.session.facts.Database, r.Key).Text
	l.cleanUp = func() {
		m.tasks.Go(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, r.TTL)
			defer cancel()
			_ = m.store.Vital(ctx, func(c *store.Conn) error { // or else the reaper will
				_, err := c.Exec(ctx, removeReader, l.name.Text)
				return err
			})
		})
	}

	err = m.store.Vital(ctx, func(c *store.Conn) error {
		_, err := c.Exec(ctx, addReader, l.name.Text, name)
		return err
	})
	if err == nil && (gate == nil || gate.Check(ctx) != nil) {
		err = m.awaitFree(ctx, name)
	}
	if err != nil {
		l.Discard()
		return nil, err
	}
	return l, nil
}

// awaitFree returns driver.ErrBusy if a writer holds name. One that is only trying, like a
// reader that has waited, has it for a moment, and a reader whose row is there outlasts that.
func (m *Manager) awaitFree(ctx context.Context, name string) error {
	const moment = 250 * time.Millisecond
	backoff := pause.AfterRace()
	for start := time.Now(); ; {
		late, free := time.Since(start) > moment, false
		err := m.store.Vital(ctx, func(c *store.Conn) error { return c.Query(ctx, isFree, store.Into(&free), name) })
		switch {
		case err != nil || free:
			return err
		case late:
			return driver.ErrBusy
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// yieldToReaders unlocks, and returns, those of the locks just won that have readers.
func (s *session) yieldToReaders(ctx context.Context, won []*Lock) ([]*Lock, error) {
	names := make(stmt.Texts, len(won))
	for i, l := range won {
		names[i] = l.name.Text
	}
	var read []string
	if err := s.pin.Query(ctx, withReaders, store.Collect(&read), names); err != nil {
		return nil, err
	}
	yielded := slices.DeleteFunc(slices.Clone(won), func(l *Lock) bool { return !slices.Contains(read, l.name.Text) })
	if len(yielded) == 0 {
		return nil, nil
	}
	_, _, err := s.exec(ctx, unlock, yielded)
	return yielded, err
}
