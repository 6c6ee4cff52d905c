package sessions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

var (
	try    = statement("try", dialect.Sessions)
	unlock = statement("unlock", dialect.Sessions)
)

type action int

const (
	release action = iota
	acquire
	confirm
	actions
)

type op struct {
	action action
	lock   *Lock
}

type call = batch.Call[op]

type session struct {
	manager  *Manager
	pin      *store.Pin
	facts    store.Facts
	ttl      time.Duration
	borrowed bool // its connection is the application's
	ops      batch.Batcher[op]
	refs     int // locks held or asked for, and a batch in flight; under manager.mu

	// These belong to the batch in flight.
	held     map[int64]*entry // a session re-enters its own locks, so the server cannot say
	err      error            // once set, every lock is lost
	returned bool
}

type entry struct {
	shared bool
	count  int
}

func newSession(m *Manager, pin *store.Pin, ttl time.Duration) *session {
	s := &session{manager: m, pin: pin, facts: pin.Facts, ttl: ttl, refs: 1, held: map[int64]*entry{}}
	s.ops = batch.Batcher[op]{Tasks: m.tasks, Run: s.run, Undo: s.undo, Session: ttl, Alone: s.alone}
	return s
}

// alone reports whether ending the session during o would take a lock from nobody.
func (s *session) alone(o op) bool {
	s.manager.mu.Lock()
	defer s.manager.mu.Unlock()
	return s.refs == 1 && o.action != confirm
}

// enter counts a reference, unless the last has gone.
func (s *session) enter() bool {
	s.manager.mu.Lock()
	defer s.manager.mu.Unlock()
	if s.refs == 0 {
		return false
	}
	s.refs++
	return true
}

func (s *session) leave() {
	s.manager.mu.Lock()
	s.refs--
	last := s.refs == 0
	if last {
		s.unlist()
	}
	s.manager.mu.Unlock()
	if last {
		s.returnPin()
	}
}

func (s *session) unlist() {
	m := s.manager
	m.sessions[s.ttl] = slices.DeleteFunc(m.sessions[s.ttl], func(other *session) bool { return other == s })
	if len(m.sessions[s.ttl]) == 0 {
		delete(m.sessions, s.ttl)
	}
}

func (s *session) returnPin() {
	if !s.returned {
		s.returned = true
		s.pin.Release()
	}
}

// fail gives the session up. While it still answers, it is kept until its
// holders have heard and let go.
func (s *session) fail(err error) {
	s.err = err
	s.pin.Break()
	s.manager.mu.Lock()
	s.unlist()
	s.manager.mu.Unlock()
	if store.Is(err, store.Broken) {
		s.returnPin()
	}
}

func (s *session) lost() error {
	if s.err == nil {
		return nil
	}
	return fmt.Errorf("%w: its database session ended: %v", driver.ErrLost, s.err) //nolint:errorlint // a loss must not pass for an outage
}

func (s *session) undo(o op, err error) {
	if o.action == acquire && err == nil {
		o.lock.Discard()
	}
}

func (s *session) run(ctx context.Context, calls []*call) {
	if !s.enter() {
		batch.Answer(calls, driver.ErrLost)
		return
	}
	var todo [actions][]*call
	for _, c := range calls {
		todo[c.Item.action] = append(todo[c.Item.action], c)
	}
	s.releaseAll(ctx, locksOf(todo[release]))
	if rest := append(todo[acquire], todo[confirm]...); len(rest) > 0 {
		for _, c := range todo[release] { // their callers can work while the server does
			c.Answer(s.answer(c.Item))
		}
		calls = rest
	}
	mustPing := s.acquireAll(ctx, locksOf(todo[acquire]))
	if (mustPing || len(todo[confirm]) > 0) && s.err == nil {
		if err := s.pin.Ping(ctx); err != nil {
			s.fail(err)
		}
	}

	answers := make([]error, len(calls))
	for i, c := range calls {
		answers[i] = s.answer(c.Item)
	}
	s.leave() // before answering, so that the next call finds the connection spare
	for i, c := range calls {
		c.Answer(answers[i])
	}
}

func locksOf(calls []*call) []*Lock {
	locks := make([]*Lock, len(calls))
	for i, c := range calls {
		locks[i] = c.Item.lock
	}
	return locks
}

func (s *session) answer(o op) error {
	switch l := o.lock; {
	case o.action == acquire:
		err := cmp.Or(s.err, l.refusal)
		if err == nil {
			l.markHeld()
		} else {
			l.end()
		}
		return err
	case o.action == release:
		l.end()
	case !l.held.Load():
		return driver.ErrLost
	}
	return s.lost()
}

func (s *session) releaseAll(ctx context.Context, locks []*Lock) {
	var last []*Lock
	for _, l := range locks {
		if e := s.held[l.name.ID]; e.count > 1 {
			e.count--
		} else {
			delete(s.held, l.name.ID)
			last = append(last, l)
		}
	}
	if len(last) == 0 || s.err != nil {
		return
	}
	results, _, err := s.exec(ctx, unlock, last)
	if err == nil && strings.Contains(results, "0") {
		err = errors.New("the server did not hold a lock that it had granted")
	}
	if err != nil {
		s.fail(err)
	}
}

// acquireAll sets each lock's refusal. It reports whether it granted any without
// hearing from the server.
func (s *session) acquireAll(ctx context.Context, locks []*Lock) (unconfirmed bool) {
	for len(locks) > 0 && s.err == nil {
		var first, later []*Lock
		asked := make(map[int64]bool, len(locks))
		for _, l := range locks {
			switch e := s.held[l.name.ID]; {
			case e != nil && e.shared && l.shared:
				e.count++
				unconfirmed = true
			case e != nil:
				l.refusal = driver.ErrBusy
			case asked[l.name.ID]:
				later = append(later, l)
			default:
				asked[l.name.ID], first = true, append(first, l)
			}
		}
		if len(first) > 0 {
			s.tryAll(ctx, first)
		}
		locks = later
	}
	return unconfirmed
}

func (s *session) tryAll(ctx context.Context, locks []*Lock) {
	st := try
	if s.manager.hasReaders() {
		st = tryWriters
	}
	results, anyReaders, err := s.exec(ctx, st, locks)
	if err != nil {
		for _, l := range locks {
			l.refusal = err
		}
		if !store.Is(err, store.Broken) && !errors.Is(err, store.ErrReplica) {
			// It may have taken some of the locks before it failed.
			_, _, err = s.exec(ctx, unlock, locks)
		}
		if err != nil {
			s.fail(err)
		}
		return
	}
	var won []*Lock
	for i, l := range locks {
		l.refusal = driver.ErrBusy
		if results[i] == '1' {
			won = append(won, l)
		}
	}
	var yielded []*Lock
	if anyReaders && len(won) > 0 {
		if yielded, err = s.yieldToReaders(ctx, won); err != nil {
			s.fail(err)
		}
	}
	for _, l := range won {
		if !slices.Contains(yielded, l) {
			l.refusal, s.held[l.name.ID] = nil, &entry{shared: l.shared, count: 1}
		}
	}
}
