// Package keyed has a mutex, and a count, for each key.
package keyed

import (
	"context"
	"sync"
)

// A Mutex admits one caller for each key, in order of arrival. The zero value is
// ready to use, and a key that nobody wants takes no memory.
type Mutex[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]*queue
}

type queue struct {
	turn    chan struct{} // full while a caller has its turn
	callers int
}

// TryLock takes the turn only if no other caller wants the key.
func (m *Mutex[K]) TryLock(key K) (unlock func(), ok bool) {
	q := m.join(key)
	select {
	case q.turn <- struct{}{}:
		return m.unlocker(key, q), true
	default:
		m.leave(key, q)
		return nil, false
	}
}

// Lock waits for the caller's turn, or for ctx to end. It takes a free key even if ctx has ended.
func (m *Mutex[K]) Lock(ctx context.Context, key K) (unlock func(), err error) {
	if unlock, ok := m.TryLock(key); ok {
		return unlock, nil
	}
	q := m.join(key)
	select {
	case q.turn <- struct{}{}:
		return m.unlocker(key, q), nil
	case <-ctx.Done():
		m.leave(key, q)
		return nil, ctx.Err()
	}
}

func (m *Mutex[K]) unlocker(key K, q *queue) func() {
	return func() { <-q.turn; m.leave(key, q) }
}

func (m *Mutex[K]) join(key K) *queue {
	m.mu.Lock()
	defer m.mu.Unlock()
	q := m.byKey[key]
	if q == nil {
		if m.byKey == nil {
			m.byKey = map[K]*queue{}
		}
		q = &queue{turn: make(chan struct{}, 1)}
		m.byKey[key] = q
	}
	q.callers++
	return q
}

func (m *Mutex[K]) leave(key K, q *queue) {
	m.mu.Lock()
	defer m.mu.Unlock()
	q.callers--
	if q.callers == 0 {
		delete(m.byKey, key)
	}
}
