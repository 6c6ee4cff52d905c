// Package sessions holds advisory locks: those of the advisory strategy, and
// the signals that waiters queue on.
//
// Many locks share a session, grouped by TTL, which is the session's idle limit.
// A shared session runs only try-locks and never sees a caller's context. A
// blocking wait has a session to itself, which joins the shared ones if it wins a lock.
// One for a signal is the application's, and is soon given back.
package sessions

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

//go:embed *.sql
var files embed.FS
var statement = stmt.Load(files)
var wait = statement("wait", dialect.Sessions)

// A Manager is one client's sessions.
type Manager struct {
	store   *store.Store
	tasks   *background.Group
	takes   *background.Group // of signals
	purpose keys.Purpose
	opening chan struct{} // full while a shared session is being opened

	held     atomic.Int64 // locks held or asked for
	granted  atomic.Int64 // locks held
	trying   atomic.Int64 // signals on their way
	capacity capacity

	mu       sync.Mutex
	sessions map[time.Duration][]*session // that take new locks, by TTL
}

// New returns a manager.
func New(s *store.Store, t *background.Group, p keys.Purpose) *Manager {
	return &Manager{store: s, tasks: t, takes: background.New(), purpose: p, opening: make(chan struct{}, 1), sessions: map[time.Duration][]*session{}}
}

// Acquire takes a lock, waiting in the server if a connection can be spared.
func (m *Manager) Acquire(ctx context.Context, r driver.Request) (*Lock, error) {
	if r.Shared && m.store.Dialect().Has(dialect.NamedLocks) {
		return m.share(ctx, r)
	}
	if l, err := m.Wait(ctx, r); !errors.Is(err, ErrNoWait) {
		return l, err
	}
	return m.try(ctx, r)
}

// try takes a lock on a shared session.
func (m *Manager) try(ctx context.Context, r driver.Request) (*Lock, error) {
	for tries := 1; ; tries++ {
		s, err := m.join(ctx, r)
		if err == nil {
			var l *Lock
			if l, err = m.newLock(ctx, s, r); err != nil {
				s.leave()
				return nil, err
			}
			err = s.ops.Do(ctx, op{acquire, l})
			if err == nil {
				return l, nil
			}
		}
		// A session that died holds nothing, and may have died before this call.
		if !store.Is(err, store.Broken) || ctx.Err() != nil || tries == 3 {
			return nil, err
		}
	}
}

func (m *Manager) newLock(ctx context.Context, s *session, r driver.Request) (*Lock, error) {
	if err := m.count(ctx, s.facts); err != nil {
		return nil, err
	}
	return &Lock{session: s, name: keys.AdvisoryOf(m.purpose, s.facts.Database, r.Key), shared: r.Shared}, nil
}

// join returns a shared session, with a reference counted for the caller.
func (m *Manager) join(ctx context.Context, r driver.Request) (*session, error) {
	if s := m.find(r.TTL); s != nil {
		return s, nil
	}
	until := time.Now().Add(store.PinWait) // which includes the wait for other callers' tries
	select {
	case m.opening <- struct{}{}:
		defer func() { <-m.opening }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s := m.find(r.TTL); s != nil {
		return s, nil
	}
	s, err := m.open(ctx, r.TTL, func(ctx context.Context) (*store.Pin, error) {
		if m.purpose == keys.ForSignals {
			return m.store.Keep(ctx)
		}
		return m.store.Pin(ctx, r, until)
	})
	if err == nil {
		m.list(s)
	}
	return s, err
}

func (m *Manager) find(ttl time.Duration) *session {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.sessions[ttl] {
		// Signals move when their connection's lifetime ends. Locks cannot.
		if ends := s.pin.Expires(); m.purpose != keys.ForSignals || ends.IsZero() || time.Now().Before(ends) {
			s.refs++
			return s
		}
	}
	return nil
}

func (m *Manager) list(s *session) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sessions[s.ttl] = append(m.sessions[s.ttl], s)
}

func (m *Manager) open(ctx context.Context, ttl time.Duration, connect func(context.Context) (*store.Pin, error)) (*session, error) {
	pin, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	err = store.ErrPooler
	if pin.Direct {
		err = pin.LimitIdle(ctx, ttl)
	}
	if err != nil {
		pin.Release()
		return nil, err
	}
	return newSession(m, pin, ttl), nil
}

// ErrNoWait means that the server could not be asked to wait.
var ErrNoWait = errors.New("sqllock: cannot wait in the server")

// Wait queues in the server for up to r.Wait.
func (m *Manager) Wait(ctx context.Context, r driver.Request) (*Lock, error) {
	return m.wait(ctx, r, m.hasReaders())
}

func (m *Manager) wait(ctx context.Context, r driver.Request, mindReaders bool) (*Lock, error) {
	d := m.store.CanWait(r.Wait)
	if d == 0 {
		return nil, ErrNoWait
	}
	// A lock stays in the session that has won it, so that must be one of our own.
	borrowed, connect := m.purpose == keys.ForSignals, m.store.PinToWait
	if borrowed {
		connect = m.store.Spare
	}
	s, err := m.open(ctx, r.TTL, connect)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), ErrNoWait)
	}
	l, err := m.newLock(ctx, s, r)
	if err != nil {
		s.leave()
		return nil, err
	}

	var won bool
	err = s.pin.Query(ctx, wait, store.Into(&won), l.name.ID, l.shared, l.name.Text, d.Milliseconds())
	if err == nil && won && mindReaders {
		var read []*Lock
		read, err = s.yieldToReaders(ctx, []*Lock{l})
		if len(read) > 0 {
			won = false
		}
	}
	if err == nil && won {
		s.held[l.name.ID] = &entry{shared: l.shared, count: 1}
		l.markHeld()
		s.borrowed = borrowed
		if !borrowed {
			m.list(s)
		}
		return l, nil
	}
	if err != nil {
		s.pin.Break() // a wait that failed may still have taken the lock
	}
	l.end()
	switch {
	case err == nil:
		return nil, driver.ErrBusy
	case store.Is(err, store.NoSchema):
		return nil, err
	}
	return nil, cmp.Or(ctx.Err(), ErrNoWait) // if it is an outage, a try will say so
}
