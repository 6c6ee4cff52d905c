package txn

// Before it begins, a run waits without a limit for one thing only, and holds nothing
// else meanwhile: the key or the place that the last run lost on. Every other wait is limited, and
// one that runs out names the next key to wait for. So these waits close no circle.

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// errQueued ends a run that has only waited.
var errQueued = errors.New("sqllock: the run has only queued")

// begin takes the wanted keys, starts the transaction and locks their rows.
func (t *Tx) begin() error {
	s := t.series
	w := wanted{leases: slices.Clone(s.wanted.leases), rows: s.rowKeys()}
	for _, lease := range s.Leases {
		w.mergeLease(lease)
	}
	// A row that stays locked is outwaited in a transaction with no other key.
	alone := s.alone && s.wanted.size() > 0 && w.size() > 1
	if alone {
		w = w.filter(func(name string) bool { return name == s.lostOn })
	}
	if s.crowdedOut {
		if err := t.enter(false); err != nil {
			return err
		}
	}
	w.leases = slices.Concat(w.leases, t.wantStandIns(w.rows))
	if err := t.queue(w); err != nil {
		return err
	}
	rows := w.rows
	for _, lease := range t.ahead {
		rows = append(rows, rowKey{s.Store, lease})
	}
	if err := t.enter(len(w.leases) > 0); err != nil {
		return err
	}
	for _, in := range t.standIns {
		if err := in.HandOver(t.ctx); err != nil {
			return err
		}
	}
	if err := t.connect(); err != nil {
		return err
	}
	if err := t.sendFirst(rows, alone); err != nil {
		return err
	}
	for _, k := range t.keepers {
		k.Begun(t.ctx)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.began = time.Now()
	t.hasKey = s.wanted.size() > 0 || len(s.Keys) > 0 && !s.Kind.isWork()
	return nil
}

// sendFirst runs our statements that come before the function.
func (t *Tx) sendFirst(rows []rowKey, alone bool) error {
	s, mark := t.series, t.series.Mark
	if mark != nil && !alone && t.begun.WithBegin(mark.Statement, mark.Args...) {
		mark = nil
	}
	if err := s.waiting(t.ctx, func(ctx context.Context) error { return t.lockFirst(ctx, rows, alone) }); err != nil {
		return err
	}
	if alone {
		t.lose(loss{cause: busyKey, key: s.lostOn, err: errQueued})
		return errQueued
	}
	if mark != nil {
		if _, err := s.Store.In(t.sql).Exec(t.ctx, mark.Statement, mark.Args...); err != nil {
			return err
		}
	}
	if s.First != nil {
		if err := s.First(t.ctx, t.sql); err != nil {
			return err
		}
	}
	return t.begun.Flush(t.ctx)
}

// queue is all the waiting that is done without a connection.
func (t *Tx) queue(w wanted) (err error) {
	s, ctx := t.series, t.ctx
	if s.Kind.isWork() && s.wanted.size() > 0 { // other jobs and tasks may have its place meanwhile
		s.Store.Queues().Work.Leave()
		defer s.Store.Queues().Work.Return()
	}
	if !s.limited.until.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, s.limited.until)
		defer cancel()
	}
	err = s.awaitRowTurn(ctx, w)
	if err == nil {
		err = t.takeLeases(ctx, w)
	}
	if err != nil && ctx.Err() != nil && t.ctx.Err() == nil {
		t.lose(loss{cause: busyKey, key: s.lostOn, err: err})
	}
	return err
}

func (s *series) rowKeys() (rows []rowKey) {
	for _, key := range s.Keys {
		rows = append(rows, rowKey{s.Store, key})
	}
	return append(rows, s.wanted.rows...)
}

// A rowTurn is a call's turn, in this process, to wait in the server for a txlock.
// Without it, the callers of one hot key would fill the pool.
type rowTurn struct {
	row    store.FenceRow
	unlock func()
}

func (r *rowTurn) leave() {
	if r.unlock != nil {
		r.unlock()
	}
	*r = rowTurn{}
}

// awaitRowTurn takes the turn for the txlock that the last run lost on, or else for the
// call's own. It takes none if the run is to wait for a lease.
func (s *series) awaitRowTurn(ctx context.Context, w wanted) error {
	rows := w.rows
	at := slices.IndexFunc(rows, func(k rowKey) bool { return !k.Leased() && k.Name == s.lostOn })
	if at < 0 && s.Kind == TxLock {
		at = 0
	}
	// The turn's owner may be waiting for the transaction around a nested call, or for the caller's lease.
	holds := func(k held.Key) bool { return k.Name == rows[at].Name }
	if at < 0 || s.nested || s.crowdedOut || w.lease(s.lostOn) >= 0 || slices.ContainsFunc(held.KeysOf(ctx), holds) {
		s.rowTurn.leave()
		return nil
	}
	row, turns := rows[at].row(), &s.Store.Queues().Rows
	if s.rowTurn.row == row {
		return nil
	}
	s.rowTurn.leave()
	unlock, free := turns.TryLock(row)
	if !free {
		err := s.waiting(ctx, func(ctx context.Context) (err error) {
			defer fencerow.NoteSoon(rows[at].store, rows[at].Name)()
			unlock, err = turns.Lock(ctx, row)
			return err
		})
		if err != nil {
			return err
		}
	}
	s.rowTurn = rowTurn{row, unlock}
	return nil
}

// takeLeases takes the lease that the last run lost on, and then the others in sorted order.
// It only tries those that sort before the first, so no two runs wait for each other. A call
// that keeps losing comes to begin with its lowest key, and may then wait for all the rest.
func (t *Tx) takeLeases(ctx context.Context, w wanted) error {
	s := t.series
	leases := w.leasesFrom(s.lostOn, !s.nested)
	for i, lease := range leases {
		limit := t.allowance
		onlyTried := lease.Name < leases[0].Name
		switch {
		case s.nested:
			limit = held.DefaultTTL
		case i == 0 && s.crowdedOut:
			limit += firstKeyWait
		case i == 0 && lease.Name == s.lostOn:
			limit = held.Forever
		case onlyTried:
			limit = 0
		}
		asked := time.Now()
		key, err := lease.Take(ctx, limit)
		if err != nil {
			s.noteRoom(err, asked)
			if !s.nested && limit != held.Forever && mayPass(err) && !s.givesUpOnRoom(lease) {
				t.lose(loss{cause: busyKey, key: lease.Name, err: err, timedOut: !onlyTried})
			}
			return err
		}
		if key.Leased() {
			t.ahead = append(t.ahead, key)
		}
		if i > 0 {
			t.allowance -= time.Since(asked)
		}
		// A txlock that one holder keeps waiting for a TTL takes that for a circle. Only a
		// call that would otherwise starve, as its allowance has stopped growing, risks that.
		if s.allowance < held.DefaultTTL {
			t.allowance = min(t.allowance, cmp.Or(key.TTL, held.DefaultTTL)/2)
		}
		t.allowance = max(t.allowance, 0)
	}
	s.fullSince = time.Time{}
	return nil
}

// noteRoom records why a run could not take a lease that it asked for at the given time.
func (s *series) noteRoom(err error, asked time.Time) {
	switch {
	case !lacksRoom(err):
		s.fullSince = time.Time{}
	case s.fullSince.IsZero():
		s.fullSince = asked
	}
}

// givesUpOnRoom ends the call after a TTL in which its leases never fitted together, as a
// nested lease does. Whoever has the room may keep it, or be waiting for the caller.
func (s *series) givesUpOnRoom(lease held.Want) bool {
	return !s.fullSince.IsZero() && time.Since(s.fullSince) > cmp.Or(lease.TTL, held.DefaultTTL)
}

// mayPass reports whether a limited wait for a lease may succeed if it is made again.
// ErrLost is among these, as forupdate's locks end when the database sees a deadlock.
func mayPass(err error) bool {
	return errors.Is(err, driver.ErrBusy) && !errors.Is(err, fencerow.ErrCircle) || lacksRoom(err) || errors.Is(err, driver.ErrLost)
}

// enter waits for a place in the pool's count. A transaction that one of ours on the
// same pool waits for needs none, and may take the last connection.
//
// With leases in hand the wait is brief, since every place may belong to a run that waits
// for them and cannot start again. The next run then waits for its place first.
func (t *Tx) enter(hasLeases bool) error {
	s := t.series
	if t.admitted {
		return nil
	}
	for around := s.outer; around != nil; around = around.series.outer {
		if around.Open() && around.Store().SamePool(s.Store) {
			return nil
		}
	}
	ctx := t.ctx
	if hasLeases {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, laterKeyWait+t.allowance)
		defer cancel()
	}
	err := s.Store.Queues().Transactions.Enter(ctx, s.arrived)
	t.admitted = err == nil
	if err != nil && t.ctx.Err() == nil {
		t.lose(loss{cause: busyKey, key: s.lostOn, err: errQueued, timedOut: true, place: true})
	}
	return err
}

// connect gives database/sql a context of our own, so that Bypass can change what a
// cancellation does.
func (t *Tx) connect() error {
	own, cancel := context.WithCancel(context.WithoutCancel(t.ctx))
	t.abort, t.cancelSQL = cancel, cancel
	t.unwatch = context.AfterFunc(t.ctx, t.interrupt)
	begun, err := t.Store().BeginTx(own, t.series.Isolation)
	if err != nil {
		if t.ctx.Err() != nil {
			return t.Store().Explain(t.ctx, err)
		}
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sql, t.begun = begun.Tx, begun
	return nil
}

// lockFirst locks the rows before anything fixes a snapshot, and before any savepoint.
func (t *Tx) lockFirst(ctx context.Context, rows []rowKey, alone bool) error {
	s := t.series
	var deadline time.Time
	switch {
	case s.nested:
		deadline = time.Now().Add(held.DefaultTTL)
	case alone:
		deadline = s.limited.until
	case s.wanted.size() > 0:
		deadline = time.Now().Add(firstKeyWait + t.allowance)
	}
	for handle, keys := range byHandle(rows) {
		if err := s.outer.refuseEnclosed(handle, keys); err != nil {
			return err
		}
		in := t.rows(handle, keys)
		in.Fresh, in.Deadline, in.Patient, in.Restarts, in.Leases = true, deadline, true, true, t.ahead
		if err := in.Take(ctx, keys); err != nil {
			if errors.Is(err, fencerow.ErrLeased) {
				t.lose(loss{cause: busyKey, key: keyOf(err), err: err, leased: handle})
			} else if errors.Is(err, driver.ErrBusy) && !s.nested {
				t.lose(loss{cause: busyKey, key: keyOf(err), err: err, timedOut: true, row: true})
			}
			return err
		}
	}
	t.noteLocked(rows, true)
	return nil
}

func byHandle(rows []rowKey) map[*store.Store][]held.Key {
	grouped := map[*store.Store][]held.Key{}
	for _, k := range rows {
		grouped[k.store] = append(grouped[k.store], k.Key)
	}
	return grouped
}
