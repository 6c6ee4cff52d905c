package tasks

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
)

var orphans = statement("orphans")

var errCrashed = errors.New("its instance died, froze or was cut off")

// A life is the lease under which an instance claims tasks. Its key is never used
// again, so once it has ended, all that was claimed under it is there to be taken over.
type life struct {
	lease *lock.Lease
	key   held.Key
	// ctx is for handlers. It ends with the lease, and does not carry it.
	ctx    context.Context
	claims int64
}

func (l *life) nextOwner() owner {
	l.claims++
	return owner{l.key.Name, l.claims}
}

// holds reports whether no other instance can have taken the attempt over.
func (l *life) holds(o owner) bool { return o.holder == l.key.Name && l.key.Verify() == nil }

// live returns the instance's life, and begins a new one if the last has ended. The
// lease of that one is left to expire, since its handlers may still be stopping.
func (l *loop) live(ctx context.Context) (*life, error) {
	if l.life != nil && l.life.key.Verify() == nil {
		return l.life, nil
	}
	lease, err := l.locker.TryAcquire(ctx, keys.Reserved+"tasks:"+rand.Text()[:16])
	if err != nil {
		return nil, err
	}
	working, end := context.WithCancelCause(l.crew.Working)
	context.AfterFunc(lease.Context(), func() { end(context.Cause(lease.Context())) })
	l.life = &life{lease: lease, key: held.Innermost(lease.Context()), ctx: working}
	return l.life, nil
}

// An orphan is a running task whose instance has no lease.
type orphan struct {
	*attempt
	transactional bool
}

// takeOver records the orphans of this instance's kinds as crashed.
func (l *loop) takeOver(ctx context.Context, queues []queue) error {
	byColumn := map[string]queue{}
	for _, q := range queues {
		byColumn[q.stored] = q
	}
	byHolder := map[string][]orphan{}
	for chunk := range slices.Chunk(queues, l.listSize()) {
		err := l.store.Quick(ctx, func(conn *store.Conn) error {
			return conn.Query(ctx, orphans, func(scan store.Scan) error {
				var stored, key, holder, encoded []byte
				var m memo
				var claim, micros int64
				var number int
				if err := scan(&stored, &key, &holder, &claim, &number, &encoded, &micros); err != nil {
					return err
				}
				a := &attempt{queue: byColumn[string(stored)], key: string(key), owner: owner{string(holder), claim}, took: time.Duration(micros) * time.Microsecond}
				a.task, a.failure = newTask(a.queue, a.key, number), errCrashed
				a.ending = ending{outcome: Crashed, err: errCrashed.Error()}
				if decode(encoded, &m) != nil { // the exchange reports that
					m.Transactional = true
				}
				// A handler of this instance's own may be slow to stop.
				if _, ours := l.unrecorded.Load(a.owner); !ours {
					byHolder[a.owner.holder] = append(byHolder[a.owner.holder], orphan{a, m.Transactional})
				}
				return nil
			}, column[stmt.Bytes](chunk, func(q queue) string { return q.stored }))
		})
		if err != nil {
			return err
		}
	}
	var failure error
	for holder, found := range byHolder {
		// Holding the dead lease keeps a clock that is set back from reviving it.
		err := l.locker.TryDo(ctx, holder, func(ctx context.Context) error { return l.recordCrashes(ctx, found) })
		if !errors.Is(err, lock.ErrBusy) {
			failure = cmp.Or(failure, err)
		}
	}
	return failure
}

// endTransactions returns the orphans that can no longer commit. It waits for them side by
// side, since each of a frozen instance's takes a second.
func (l *loop) endTransactions(lease context.Context, found []orphan) (ended []orphan, err error) {
	failures := make([]error, len(found))
	var waits sync.WaitGroup
	for i, o := range found {
		if o.transactional {
			waits.Go(func() { failures[i] = l.endTransaction(lease, held.Innermost(lease), o.owner) })
		}
	}
	waits.Wait()
	for i, o := range found {
		if failures[i] == nil {
			ended = append(ended, o)
		}
	}
	return ended, cmp.Or(failures...)
}

func (l *loop) recordCrashes(lease context.Context, found []orphan) error {
	found, failure := l.endTransactions(lease, found)
	byQueue := map[queue][]*change{}
	for _, o := range found {
		byQueue[o.queue] = append(byQueue[o.queue], o.end())
	}
	for queue, changes := range byQueue {
		if err := l.update(lease, queue, changes...); err != nil {
			return err
		}
	}
	for _, o := range found {
		l.report(o.attempt)
	}
	if len(found) > 0 {
		l.nudge()
	}
	return failure
}
