// Package memory is a driver for unit tests. Its locks exclude the lockers that
// share one driver, in one process, and nobody else.
package memory

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock/driver"
)

// New returns an empty store of locks.
func New() driver.Driver {
	return &store{keys: map[string]map[*grant]struct{}{}, changed: make(chan struct{})}
}

type store struct {
	mu       sync.Mutex
	keys     map[string]map[*grant]struct{}
	changed  chan struct{} // closed and replaced on each release
	token    int64
	arrivals int
}

type grant struct {
	store   *store
	request driver.Request
	expires time.Time
	arrival int
}

func (s *store) Open() (driver.Client, error) { return s, nil }
func (s *store) Close(context.Context) error  { return nil }

func (s *store) Acquire(ctx context.Context, r driver.Request) (driver.Grant, error) {
	timeout := time.After(min(r.Wait, 100*time.Millisecond)) // an expiry signals nobody
	for {
		s.mu.Lock()
		g, changed := s.try(r), s.changed
		s.mu.Unlock()
		if g != nil {
			return g, nil
		}
		select {
		case <-changed:
		case <-timeout:
			return nil, driver.ErrBusy
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (s *store) Enqueue(_ context.Context, r driver.Request) (driver.Grant, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.Key = keys.Child(r.Key, keys.Ticket, "")
	return s.add(r), nil
}

func (s *store) Tickets(_ context.Context, key string) (tickets []driver.Ticket, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waiting := maps.Keys(s.holders(keys.Child(key, keys.Ticket, "")))
	for _, g := range slices.SortedFunc(waiting, func(a, b *grant) int { return a.arrival - b.arrival }) {
		tickets = append(tickets, driver.Ticket{ID: g.request.ID, Shared: g.request.Shared})
	}
	return tickets, nil
}

func (s *store) try(r driver.Request) *grant {
	for other := range s.holders(r.Key) {
		if !r.Shared || !other.request.Shared {
			return nil
		}
	}
	return s.add(r)
}

func (s *store) add(r driver.Request) *grant {
	r.With, r.Held = nil, nil
	s.arrivals++
	g := &grant{store: s, request: r, expires: time.Now().Add(r.TTL), arrival: s.arrivals}
	if s.keys[r.Key] == nil {
		s.keys[r.Key] = map[*grant]struct{}{}
	}
	s.keys[r.Key][g] = struct{}{}
	return g
}

func (s *store) holders(key string) map[*grant]struct{} {
	now := time.Now()
	maps.DeleteFunc(s.keys[key], func(g *grant, _ struct{}) bool { return !now.Before(g.expires) })
	if len(s.keys[key]) == 0 {
		delete(s.keys, key)
	}
	return s.keys[key]
}

func (g *grant) whileHeld(fn func(*store)) error {
	s := g.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, held := s.holders(g.request.Key)[g]; !held {
		return driver.ErrLost
	}
	fn(s)
	return nil
}

func (g *grant) Check(context.Context) error { return g.whileHeld(func(*store) {}) }

func (g *grant) Renew(context.Context) error {
	return g.whileHeld(func(*store) { g.expires = time.Now().Add(g.request.TTL) })
}

func (g *grant) Token(context.Context) (token int64, err error) {
	err = g.whileHeld(func(s *store) { s.token++; token = s.token })
	return token, err
}

func (g *grant) Release(context.Context) error {
	return g.whileHeld(func(s *store) {
		g.expires = time.Time{}
		s.holders(g.request.Key)
		close(s.changed)
		s.changed = make(chan struct{})
	})
}
