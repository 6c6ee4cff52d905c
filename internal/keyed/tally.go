package keyed

import "sync"

// A Tally counts each key's users. The zero value is ready to use.
type Tally[K comparable] struct {
	mu    sync.Mutex
	byKey map[K]int
}

// Add changes the count of each of keys.
func (t *Tally[K]) Add(keys []K, delta int) {
	if len(keys) == 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKey == nil {
		t.byKey = map[K]int{}
	}
	for _, key := range keys {
		t.byKey[key] += delta
		if t.byKey[key] == 0 {
			delete(t.byKey, key)
		}
	}
}

// Has reports whether key has any user.
func (t *Tally[K]) Has(key K) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byKey[key] > 0
}
