package scheduler

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/sqldb"
)

// A stored schedule is a row of its own, apart from the job's. So a caller's
// transaction can change it without holding up the job, and the ledger brings the
// job into line whenever it next locks it. The row is pending until then.

var (
	storeSchedule  = statement("store_schedule")
	removeSchedule = statement("remove_schedule")
	removeAdded    = statement("remove_added")
	storedOf       = statement("stored_of")
	markApplied    = statement("mark_applied")
	dropRemoved    = statement("drop_removed")
)

// MaxArg is the size of the largest [Entry.Arg], in bytes.
const MaxArg = 64 << 10

// An Entry is a schedule that is stored for the whole cluster.
type Entry struct {
	// Name is the job's name, up to 255 bytes of UTF-8.
	Name string
	// Kind names the function, as given to [Scheduler.Handle].
	Kind string
	// Spec is as for [Parse].
	Spec string
	// Arg is given to each run.
	Arg string
}

// A stored is an Entry as the ledger reads it.
type stored struct {
	kind, spec, arg string
	removed         bool
	pending         bool
	id              string    // of the last change
	specChanged     time.Time // when spec was last set to something else
	cameBack        time.Time // when it was last stored after being removed
}

// Handle gives this instance the function for the stored schedules of a kind,
// before or during Run. Their runs are like those of [Scheduler.Add].
func (s *Scheduler) Handle(kind string, fn func(context.Context, Run) error, opts ...JobOption) error {
	return s.handle(&job{kind: kind, fn: fn}, opts)
}

// HandleTx is Handle with the guarantee of [Scheduler.AddTx].
func (s *Scheduler) HandleTx(kind string, fn func(context.Context, *sql.Tx, Run) error, opts ...JobOption) error {
	return s.handle(s.inTransaction(&job{kind: kind}, fn), opts)
}

func (s *Scheduler) handle(j *job, opts []JobOption) error {
	if err := j.configure("kind", j.kind, opts); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.kinds[j.kind] != nil {
		return fmt.Errorf("sqllock: kind %q already has a function", j.kind)
	}
	s.kinds[j.kind] = j
	s.list(j)
	s.announce(j.kind)
	s.learned(j)
	return nil
}

// Schedule stores a schedule for the whole cluster, or changes the one of that
// name. It needs neither Handle nor Run: any instance that has a function for the
// kind runs it, from its next tick. Storing it again as it is changes nothing.
//
// If ctx is inside a transaction that sqllock began on the same pool, Schedule is
// ScheduleIn with that one. The same goes for Unschedule.
func (s *Scheduler) Schedule(ctx context.Context, e Entry) error {
	if joined, err := txn.Join(ctx, s.store, func(tx *sql.Tx) error { return s.ScheduleIn(ctx, tx, e) }); joined {
		return err
	}
	return s.changeStored(ctx, e.Name, func(q store.Querier) error { return s.schedule(ctx, q, e) })
}

// ScheduleIn is Schedule inside a transaction of the caller's. Instances see the
// change within about two seconds of the commit, and catch up on a tick in between.
func (s *Scheduler) ScheduleIn(ctx context.Context, tx sqldb.Tx, e Entry) error {
	return s.schedule(ctx, s.store.In(tx), e)
}

// Unschedule deletes a job from the whole cluster, whether it is stored or was
// added, and returns [ErrUnknownJob] if there is none. A run in progress goes on,
// and the history stays. If the name is used again, it is a new job.
//
// A job that was added is also removed from this instance. Any other instance that
// still has it makes it again.
func (s *Scheduler) Unschedule(ctx context.Context, name string) error {
	if joined, err := txn.Join(ctx, s.store, func(tx *sql.Tx) error { return s.UnscheduleIn(ctx, tx, name) }); joined {
		return err
	}
	added := s.Remove(name) == nil
	return s.changeStored(ctx, name, func(q store.Querier) error { return s.unschedule(ctx, q, name, added) })
}

// UnscheduleIn is Unschedule inside a transaction of the caller's. It removes no
// added job from this instance, as the transaction may roll back.
func (s *Scheduler) UnscheduleIn(ctx context.Context, tx sqldb.Tx, name string) error {
	return s.unschedule(ctx, s.store.In(tx), name, false)
}

func (s *Scheduler) changeStored(ctx context.Context, name string, write func(store.Querier) error) error {
	for {
		err := s.store.Run(ctx, func(c *store.Conn) error { return write(c) })
		if err == nil {
			break
		} else if !store.Is(err, store.LockTimeout) { // another transaction is changing it
			return err
		}
	}
	// So that Jobs and Pause know it at once. If this fails, a running instance does it.
	_, _ = s.ledger.update(ctx, change{key: s.jobKey(name)})
	s.lookSoon()
	return nil
}

func (s *Scheduler) schedule(ctx context.Context, q store.Querier, e Entry) error {
	if err := checkName("job name", e.Name); err != nil {
		return err
	}
	if err := checkName("kind", e.Kind); err != nil {
		return err
	}
	if len(e.Arg) > MaxArg {
		return fmt.Errorf("sqllock: job %q: its argument is %d bytes, over the limit of %d", e.Name, len(e.Arg), MaxArg)
	}
	parsed, err := Parse(e.Spec)
	if err == nil {
		_, err = q.Exec(ctx, storeSchedule, []byte(s.jobKey(e.Name)), []byte(e.Kind), []byte(parsed.String()), append([]byte{}, e.Arg...), rand.Text())
	}
	return err
}

func (s *Scheduler) unschedule(ctx context.Context, q store.Querier, name string, known bool) error {
	key, id := []byte(s.jobKey(name)), rand.Text()
	r, err := q.Exec(ctx, removeSchedule, key, id)
	if err == nil && r.Rows == 0 {
		r, err = q.Exec(ctx, removeAdded, key, id)
	}
	if err == nil && r.Rows == 0 && !known {
		return fmt.Errorf("%w: %.100q", ErrUnknownJob, name)
	}
	return err
}

func readStored(ctx context.Context, q store.Querier, st *stmt.Statement, args ...any) (map[string]*stored, error) {
	all := map[string]*stored{}
	err := q.Query(ctx, st, func(scan store.Scan) error {
		var key string
		var s stored
		var specChanged, cameBack int64
		err := scan(&key, &s.kind, &s.spec, &s.arg, &s.removed, &s.pending, &s.id, &specChanged, &cameBack)
		s.specChanged, s.cameBack = fromMicros(specChanged), fromMicros(cameBack)
		all[key] = &s
		return err
	}, args...)
	return all, err
}

// applied notes that the jobs are in line with these rows, or are gone with them.
// It skips a row that has changed since, or that is being changed.
func applied(ctx context.Context, q store.Querier, rows map[string]*stored) error {
	for st, removed := range map[*stmt.Statement]bool{markApplied: false, dropRemoved: true} {
		var keys stmt.Bytes
		var ids stmt.Texts
		for key, s := range rows {
			if s.pending && s.removed == removed {
				keys, ids = append(keys, key), append(ids, s.id)
			}
		}
		if len(keys) > 0 {
			if _, err := q.Exec(ctx, st, keys, ids); err != nil {
				return err
			}
		}
	}
	return nil
}
