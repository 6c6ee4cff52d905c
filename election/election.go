package election

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/host"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/loops"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
)

var (
	// ErrNotLeader means that this candidate does not lead.
	ErrNotLeader = errors.New("sqllock: not the leader")
	// ErrNoLeader means that nobody leads.
	ErrNoLeader = errors.New("sqllock: there is no leader")
	// ErrResigned is the cause of a candidacy that Resign ended.
	ErrResigned = errors.New("sqllock: resigned")
)

const maxName = 255

// An Election is one candidate's part in a named election, or an observer's.
// It is safe for concurrent use.
type Election struct {
	db        *sqldb.DB
	locker    *lock.Locker
	key       string
	candidate string

	mu      sync.Mutex
	current *candidacy
}

type candidacy struct {
	cancel context.CancelCauseFunc
	done   chan struct{}
	// oneTerm means that it is over once its term is, though it may still be tidying up.
	oneTerm bool
	reached bool            // the tables have been read
	worked  bool            // the locker has also answered
	term    context.Context // the latest; under Election.mu
}

// An Option configures an election.
type Option func(*Election)

// As sets what [Election.Leader] calls this candidate, such as its address: up to
// 255 bytes, "hostname:pid" by default.
func As(candidate string) Option { return func(e *Election) { e.candidate = candidate } }

// New returns the election with a name in locker's namespace. Leadership is a
// lock from locker, and the leader's name is kept in db.
func New(db *sqldb.DB, locker *lock.Locker, name string, opts ...Option) (*Election, error) {
	if db == nil || locker == nil {
		return nil, errors.New("sqllock: election.New needs a database handle and a locker")
	}
	if err := store.Of(db).Mistake(); err != nil {
		return nil, err
	}
	e := &Election{db: db, locker: locker, key: keys.LeaderPrefix + name, candidate: host.Label()}
	for _, o := range opts {
		o(e)
	}
	if name == "" || len(name) > maxName || e.candidate == "" || len(e.candidate) > maxName {
		return nil, fmt.Errorf("%w: the names of an election and of a candidate are 1 to %d bytes", lock.ErrInvalidKey, maxName)
	}
	if d, ok := locker.Driver().(driver.Brief); ok {
		if err := d.HoldLong(); err != nil {
			return nil, err
		}
	}
	return e, nil
}

// Run campaigns, and calls fn whenever this candidate becomes the leader. fn
// should run until its context ends. Nobody else leads until fn has returned,
// unless the lease is lost, and then Run campaigns again.
//
// Run returns nil once ctx has ended or the candidate has resigned, and fn's result
// if fn returns by itself. It returns an error if the locker is closed, and at the
// start if the login is wrong, the tables are missing or the locker refuses the
// database. Any other failure, a read-only server included, is logged and tried
// again. With a nil fn it only keeps [Election.IsLeader] up to date.
func (e *Election) Run(ctx context.Context, fn func(context.Context) error) error {
	if fn == nil {
		fn = untilDone
	}
	ctx, c, err := e.stand(ctx, false)
	if err != nil {
		return err
	}
	defer e.withdraw(c)
	for {
		foreign := false // the loss that fn returned is another lock's
		err := e.serve(ctx, c, func(term context.Context) error {
			err := fn(term)
			foreign = errors.Is(err, lock.ErrLost) && term.Err() == nil
			return err
		})
		switch {
		case ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx)) || errors.Is(err, lock.ErrLost)):
			return nil
		case foreign || !errors.Is(err, lock.ErrLost):
			return err
		}
	}
}

func untilDone(ctx context.Context) error {
	<-ctx.Done()
	return context.Cause(ctx)
}

// Campaign waits until this candidate leads, and returns the context of its term,
// which ends with [Election.Resign] or the loss of the lease. ctx bounds the wait
// alone. Stop leading before resigning, or let [Election.Run] see to that.
func (e *Election) Campaign(ctx context.Context) (term context.Context, err error) {
	detached, c, err := e.stand(context.WithoutCancel(ctx), true)
	if err != nil {
		return nil, err
	}
	elected, result := make(chan context.Context), make(chan error, 1)
	go func() {
		defer e.withdraw(c)
		result <- e.serve(detached, c, func(term context.Context) error {
			select {
			case elected <- term:
			case <-term.Done():
			}
			return untilDone(term)
		})
	}()
	select {
	case term := <-elected:
		return term, nil
	case <-c.done:
		err = <-result
		if errors.Is(context.Cause(detached), ErrResigned) {
			err = ErrResigned
		}
		return nil, err
	case <-ctx.Done():
		c.cancel(nil)
		<-c.done
		return nil, ctx.Err()
	}
}

// Resign ends the candidacy, leading or not, and waits until Run's function has
// returned and the lock is free. Called with that function's context, it does not wait.
func (e *Election) Resign(ctx context.Context) error {
	e.mu.Lock()
	c := e.current
	e.mu.Unlock()
	if c == nil {
		return nil
	}
	c.cancel(ErrResigned)
	if ctx.Value(c) != nil {
		return nil
	}
	select {
	case <-c.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// IsLeader returns nil if this candidate leads, as the database confirms. It does
// not campaign. With it an Election is a gocron.Elector.
func (e *Election) IsLeader(ctx context.Context) error {
	var term context.Context
	e.mu.Lock()
	if e.current != nil {
		term = e.current.term
	}
	e.mu.Unlock()
	if term == nil || term.Err() != nil {
		return ErrNotLeader
	}
	if err := held.Innermost(term).Check(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	return nil
}

func (e *Election) stand(ctx context.Context, oneTerm bool) (context.Context, *candidacy, error) {
	e.mu.Lock()
	previous := e.current
	over := previous != nil && previous.term != nil && previous.term.Err() != nil && previous.oneTerm
	e.mu.Unlock()
	if over {
		<-previous.done
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if e.current != nil {
		return nil, nil, errors.New("sqllock: this candidate is already campaigning")
	}
	c := &candidacy{done: make(chan struct{}), oneTerm: oneTerm}
	ctx, c.cancel = context.WithCancelCause(context.WithValue(ctx, c, true))
	e.current = c
	return ctx, c, nil
}

func (e *Election) withdraw(c *candidacy) {
	c.cancel(nil)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.current = nil
	close(c.done)
}

// serve waits for one term and serves it.
func (e *Election) serve(ctx context.Context, c *candidacy, fn func(context.Context) error) error {
	backoff := pause.InOutageWithin(e.locker.TTL())
	var logged time.Time
	for {
		led, err := e.try(ctx, c, fn)
		switch {
		case led || c.endsOn(err):
			return err
		case ctx.Err() == nil && !errors.Is(err, lock.ErrBusy) && time.Since(logged) > pause.LogGap:
			logged = time.Now()
			store.Of(e.db).Logger().Warn("sqllock: the candidate cannot campaign; retrying", "key", e.key, "error", err)
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// endsOn also takes a login that has never worked for a mistake.
func (c *candidacy) endsOn(err error) bool {
	return loops.Ends(err, c.worked) || !c.reached && store.Is(err, store.Denied)
}

// try asks for the lock once, and reports whether it called fn.
func (e *Election) try(ctx context.Context, c *candidacy, fn func(context.Context) error) (led bool, err error) {
	if !c.reached {
		bounded, cancel := context.WithTimeout(ctx, e.locker.TTL())
		_, err := e.Leader(bounded)
		cancel()
		c.reached = err == nil || errors.Is(err, ErrNoLeader)
		if c.endsOn(err) {
			return false, err
		}
	}
	// A follower may wait for days, so it first learns that its set-up works.
	do := e.locker.Do
	if !c.worked {
		do = e.locker.TryDo
	}
	err = do(ctx, e.key, func(term context.Context) error {
		stop, err := e.announce(term)
		if err != nil {
			return err
		}
		defer stop()
		e.mu.Lock()
		c.term, led = term, true
		e.mu.Unlock()
		return fn(term)
	}, lock.WithMaxHold(0))
	if led || c.reached && errors.Is(err, lock.ErrBusy) {
		c.reached, c.worked = true, true
	}
	return led, err
}
