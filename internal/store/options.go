package store

import (
	"context"
	"log/slog"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/hooks"
	"github.com/sqllock/sqllock/tracing"
)

// Options are a handle's settings.
type Options struct {
	Schema        string
	NoReaper      bool
	Connections   int
	SingleWriter  bool
	SessionPooler bool
	Logger        *slog.Logger
	Tracer        tracing.Tracer
	OnReap        hooks.List[Reaped]
	OnRerun       hooks.List[Rerun]
	OnTxlock      hooks.List[TxlockEvent]

	// ShortLife, if set, replaces the reaper's idea of a short program. Tests lengthen it.
	ShortLife time.Duration
	// Namespace is that of the client whose handle it is, and the default for its txlocks.
	Namespace string
	// OnJob and OnTask, if set, are told of each job, and each kind, that gets a function.
	OnJob, OnTask func(name string)
	// OnRound, if set, is told how each round of a scheduler or a queue went.
	OnRound func(loop string, err error)
	// AroundTick, if set, makes each call of a wrapped job, which its client can then stop and wait for.
	AroundTick func(ctx context.Context, call func(context.Context) error) error
}

// Reaped says that the reaper has deleted rows of a table.
type Reaped struct {
	Table string
	Rows  int64
}

// Rerun is sqldb.Rerun.
type Rerun struct {
	Call           string
	Run            int
	Cause          string
	Namespace, Key string
	Err            error
}

// TxlockEvent is lock.Event.
type TxlockEvent struct {
	Kind      string
	Namespace string
	Keys      []string
	Duration  time.Duration
	Err       error
	Untracked bool
}

// Options returns the handle's settings, which must not be changed.
func (s *Store) Options() *Options { return &s.options }

// Logger returns the logger for background work.
func (s *Store) Logger() *slog.Logger {
	if s.options.Logger == nil {
		return slog.Default()
	}
	return s.options.Logger
}

// NoteRound calls OnRound.
func (s *Store) NoteRound(loop string, err error) {
	if s.options.OnRound != nil {
		s.options.OnRound(loop, err)
	}
}

// FlushHooks waits a while for the events of the handle's transactions to be delivered.
func (s *Store) FlushHooks(ctx context.Context) {
	s.options.OnTxlock.Flush(ctx)
	s.options.OnRerun.Flush(ctx)
}

// Derive returns a handle on the same tables, with changed options.
func (s *Store) Derive(change func(*Options)) *Store {
	d := &Store{pool: s.pool, options: s.options, schema: s.schema, borrow: s.borrow, mistake: s.mistake, badSchema: s.badSchema,
		tester: s.tester, services: map[string]*service{}, lastRun: map[string]time.Time{}}
	change(&d.options)
	d.shareTracer()
	return d
}

func (s *Store) shareTracer() {
	if t := s.options.Tracer; t != nil {
		s.pool.tracer.Store(&t)
	}
}

// ToStandIn returns a handle on the same tables, for the lease by which a txlock waits.
// It starts no reaper and logs nothing.
func (s *Store) ToStandIn() *Store {
	d := s.Derive(func(o *Options) { o.NoReaper, o.Logger = true, slog.New(slog.DiscardHandler) })
	d.forTxlock = true
	return d
}

// ForTxlock reports whether the handle is from [Store.ToStandIn], so that its key's row is often locked.
func (s *Store) ForTxlock() bool { return s.forTxlock }

// LeaseFirst has txlock.Do on a new handle take its key from locker too, as that one's leases
// are not rows which a txlock can lock.
func (s *Store) LeaseFirst(locker held.Taker) { s.leaseFirst = locker }

// LeasesFor returns the leases that txlock.Do takes first for a key.
func (s *Store) LeasesFor(name string) []held.Want {
	if s.leaseFirst == nil {
		return nil
	}
	return held.Wants(s.leaseFirst, name)
}
