package txn

import (
	"cmp"
	"slices"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/store"
)

// wanted is the keys that a run has waited for, which the next takes before it begins.
type wanted struct {
	leases []held.Want
	rows   []rowKey
}

// A rowKey is a txlock, or a lease that the caller took outside the transaction.
type rowKey struct {
	store *store.Store // a call that joins may come with another handle, and so another schema
	held.Key
}

func (k rowKey) row() store.FenceRow {
	return store.FenceRow{Schema: k.store.Options().Schema, Key: k.Name}
}

func (w *wanted) size() int { return len(w.leases) + len(w.rows) }

func (w *wanted) addLease(lease held.Want) {
	if w.size() < maxWanted || w.lease(lease.Name) >= 0 {
		w.mergeLease(lease)
	}
}

func (w *wanted) mergeLease(lease held.Want) {
	at := slices.IndexFunc(w.leases, func(l held.Want) bool { return l.Name == lease.Name && l.Locker == lease.Locker })
	switch {
	case at < 0:
		w.leases = append(w.leases, lease)
	case lease.Exclusive:
		w.leases[at] = lease // it will do for a reader too
	}
}

func (w *wanted) addRow(key rowKey) {
	known := slices.ContainsFunc(w.rows, func(k rowKey) bool { return k.row() == key.row() && k.ID == key.ID })
	if !known && w.size() < maxWanted {
		w.rows = append(w.rows, key)
	}
}

// lease returns the index of the lease on a key, or -1.
func (w *wanted) lease(name string) int {
	return slices.IndexFunc(w.leases, func(l held.Want) bool { return l.Name == name })
}

// leasesFrom returns the leases with that on first, if there is one, at their head.
func (w wanted) leasesFrom(first string, sorted bool) []held.Want {
	leases := slices.Clone(w.leases)
	var head []held.Want
	if at := w.lease(first); at >= 0 {
		head = []held.Want{leases[at]}
		leases = slices.Delete(leases, at, at+1)
	}
	if sorted {
		slices.SortStableFunc(leases, func(a, b held.Want) int { return cmp.Compare(a.Name, b.Name) })
	}
	return append(head, leases...)
}

func (w *wanted) has(name string) bool {
	return w.lease(name) >= 0 || slices.ContainsFunc(w.rows, func(k rowKey) bool { return k.Name == name })
}

// filter returns the part of w whose keys are kept.
func (w wanted) filter(keep func(name string) bool) wanted {
	return wanted{
		leases: slices.DeleteFunc(slices.Clone(w.leases), func(l held.Want) bool { return !keep(l.Name) }),
		rows:   slices.DeleteFunc(slices.Clone(w.rows), func(k rowKey) bool { return !keep(k.Name) }),
	}
}

func (w *wanted) names() (names []string) {
	for _, lease := range w.leases {
		names = append(names, lease.Name)
	}
	for _, row := range w.rows {
		names = append(names, row.Name)
	}
	return names
}

// want sets the keys of the call's next run, and tells the pool's other calls of them.
func (s *series) want(next wanted) {
	tally := &s.Store.Queues().Wanted
	tally.Add(next.names(), 1)
	tally.Add(s.wanted.names(), -1)
	s.wanted = next
}

// Want implements held.Transaction.
func (t *Tx) Want(leases []held.Want) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, lease := range leases {
		if t.state == open {
			t.asked.addLease(lease)
		}
	}
}

// wantRows leaves out a lease that was taken after the call began. It will not be
// held when the next run begins, unless it is wanted as a lease.
func (t *Tx) wantRows(s *store.Store, keys []held.Key) {
	callers := held.KeysOf(t.ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range keys {
		at := slices.IndexFunc(callers, func(k held.Key) bool { return k.ID == key.ID })
		switch {
		case t.state != open:
		case !key.Leased():
			t.asked.addRow(rowKey{s, key})
		case at >= 0:
			t.asked.addRow(rowKey{s, callers[at]})
		}
	}
}

// Avoid implements held.Transaction.
func (t *Tx) Avoid(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.avoided == nil {
		t.avoided = map[string]bool{}
	}
	t.avoided[name] = true
}

// hasGivenUp reports whether the next run would begin without one of keys.
func (t *Tx) hasGivenUp(keys []held.Key) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(keys, func(k held.Key) bool { return t.leavesOut(k.Name) })
}

func (t *Tx) leavesOut(name string) bool { return t.avoided[name] || slices.Contains(t.overdue, name) }

// handOn returns the keys that the next run is to begin with. A stored reader or permit
// comes under a txlock on its key, and would refuse one that came after it.
func (t *Tx) handOn() wanted {
	t.mu.Lock()
	defer t.mu.Unlock()
	next := t.asked.filter(func(name string) bool { return !t.leavesOut(name) })
	rows := slices.Concat(t.series.Keys, keysOf(next.rows))
	next.leases = slices.DeleteFunc(next.leases, func(l held.Want) bool {
		return l.Stored && !l.Exclusive && slices.ContainsFunc(rows, func(k held.Key) bool { return !k.Leased() && k.Name == l.Name })
	})
	return next
}

func keysOf(rows []rowKey) (keys []held.Key) {
	for _, k := range rows {
		keys = append(keys, k.Key)
	}
	return keys
}
