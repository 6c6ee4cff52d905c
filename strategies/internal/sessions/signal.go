package sessions

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/conns"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// A signal is an advisory lock that is held beside a row. Others wait for it in
// the server, so the row's release wakes the one that came first. Only the row
// excludes: without a signal, waiters poll.

const (
	// SignalDelay spares short holds the cost of a signal. Waiters' first polls cover the gap.
	SignalDelay    = 10 * time.Millisecond
	maxSignalDelay = 10 * time.Second
	// borrowedHold is how long a signal stays on the application's connection that it was
	// won on. Moving it lets the waiters through to the row, which costs them their order.
	borrowedHold = 500 * time.Millisecond
	// releaseWait bounds how long a release waits for a session that only carries signals.
	releaseWait = 100 * time.Millisecond
)

// A Need is how many signals a client may already hold and still take this one.
// Postgres sizes its lock table at 64 locks for each connection, and a client with
// signals has at least two, so any number of clients use a quarter of it at most.
type Need int

// The needs.
const (
	InCase    Need = 4  // nobody is known to wait
	Likely    Need = 16 // others wait, but perhaps not for this one yet
	Contended Need = 32
)

// CanSignal reports whether the server can wake this client's waiters.
func (m *Manager) CanSignal() bool {
	return !m.store.Dialect().Has(dialect.SingleWriter) && m.store.KnownDirect() && m.store.Spares() > 0
}

// StopSignals gives up on the signals that are still being taken. One may be waiting for a
// connection, and would keep the client's Close waiting with it.
func (m *Manager) StopSignals(ctx context.Context) {
	m.takes.Cancel()
	m.takes.Close(ctx)
}

// A Signal is held, or is being tried for, until it is released.
type Signal struct {
	manager *Manager
	key     string
	ttl     time.Duration

	mu       sync.Mutex
	lock     *Lock
	need     Need
	timer    *time.Timer
	taking   bool
	released bool
}

// NewSignal returns the signal of a row, not yet held.
func (m *Manager) NewSignal(key string, ttl time.Duration) *Signal {
	return &Signal{manager: m, key: key, ttl: ttl}
}

// Await waits up to d for the signal's holder to release it, and reports whether
// the caller now holds it. It returns at once if the server cannot be asked to wait.
func (s *Signal) Await(ctx context.Context, d time.Duration) bool {
	if d == 0 || !s.manager.CanSignal() {
		return false
	}
	lock, _ := s.manager.Wait(ctx, driver.Request{Key: s.key, TTL: s.ttl, Wait: d})
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lock = lock
	return lock != nil
}

// Held reports whether the signal is held.
func (s *Signal) Held() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lock != nil
}

// TakeSoon takes the signal in the background after delay, and tries again less
// and less often. A later call starts afresh only if its need is greater.
func (s *Signal) TakeSoon(delay time.Duration, need Need) {
	if !s.manager.CanSignal() {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if need > s.need {
		s.need = need
		s.schedule(delay)
	}
}

// schedule is called with the mutex held.
func (s *Signal) schedule(delay time.Duration) {
	if s.timer != nil {
		s.timer.Stop()
	}
	after := func(d time.Duration, do func(context.Context)) {
		s.timer = time.AfterFunc(d, func() { s.manager.takes.Go(do) })
	}
	switch {
	case s.released:
	case s.lock == nil && delay <= maxSignalDelay:
		after(delay, func(ctx context.Context) { s.take(ctx, delay) })
	case s.lock != nil && s.lock.session.borrowed:
		after(borrowedHold, s.move)
	case s.lock != nil && !s.lock.Pin().Expires().IsZero():
		after(max(time.Until(s.lock.Pin().Expires()), borrowedHold), s.move)
	}
}

// move takes the signal off a connection that is the application's, or is past its lifetime.
func (s *Signal) move(ctx context.Context) {
	s.letGo(ctx)
	s.take(ctx, 0)
}

func (s *Signal) take(ctx context.Context, delay time.Duration) {
	s.mu.Lock()
	need, needless := s.need, s.taking || s.lock != nil || s.released
	s.taking = s.taking || !needless
	s.mu.Unlock()
	if needless {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.ttl)
	defer cancel()
	lock, err := s.manager.trySignal(ctx, driver.Request{Key: s.key, TTL: s.ttl}, need)

	s.mu.Lock()
	defer s.mu.Unlock()
	s.taking = false
	switch {
	case errors.Is(err, driver.ErrBusy), errors.Is(err, conns.ErrNoSpare), errors.Is(err, driver.ErrFull):
		s.schedule(max(2*delay, SignalDelay))
	case err != nil:
	case s.released:
		lock.Discard()
	default:
		s.lock = lock
		s.schedule(0)
	}
}

func (m *Manager) trySignal(ctx context.Context, r driver.Request, need Need) (*Lock, error) {
	// Counting the tries under way keeps a burst of them within the limit.
	defer m.trying.Add(-1)
	if m.trying.Add(1)+m.granted.Load() > int64(need) {
		return nil, driver.ErrFull
	}
	return m.try(ctx, r)
}

// GiveUp stops trying for the signal, as its row is about to be released.
func (s *Signal) GiveUp() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.released = true
	s.schedule(0)
}

// Release wakes the first waiter. Call it after the row is gone, or that waiter
// would find the row.
func (s *Signal) Release(ctx context.Context) {
	s.GiveUp()
	s.letGo(ctx)
}

func (s *Signal) letGo(ctx context.Context) {
	s.mu.Lock()
	lock := s.lock
	s.lock = nil
	s.mu.Unlock()
	if lock != nil {
		ctx, cancel := context.WithTimeout(ctx, releaseWait)
		defer cancel()
		_ = lock.Release(ctx)
	}
}

// KeepAlive pings, in the background, the sessions that end after ttl of silence.
func (m *Manager) KeepAlive(ttl time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, s := range m.sessions[ttl] {
		m.tasks.Go(func(ctx context.Context) { _ = s.ping(ctx) })
	}
}

var awaitRelease = statement("await_release", dialect.Sessions)

// AwaitRelease waits up to d for the signal of key to be free, without keeping it.
// It returns driver.ErrBusy if it is not, and ErrNoWait if the server cannot be asked.
func (m *Manager) AwaitRelease(ctx context.Context, key string, ttl, d time.Duration) error {
	d = m.store.CanWait(d)
	if d == 0 || !m.CanSignal() {
		return ErrNoWait
	}
	s, err := m.open(ctx, ttl, m.store.Spare)
	if err != nil {
		return ErrNoWait
	}
	defer s.leave()
	var free bool
	name := keys.AdvisoryOf(m.purpose, s.facts.Database, key)
	switch err := s.pin.Query(ctx, awaitRelease, store.Into(&free), name.ID, name.Text, d.Milliseconds()); {
	case err != nil:
		s.pin.Break() // it may have taken the lock
		return ErrNoWait
	case !free:
		return driver.ErrBusy
	}
	return nil
}
