package reap

import (
	"context"
	"errors"
	"time"

	"github.com/sqllock/sqllock/internal/store"
)

var (
	readCounter   = statement("read_counter")
	createCounter = statement("create_counter")
	swapCounter   = statement("swap_counter")
)

const (
	counter = "reaper"
	// turnLength is how long a reaper that dies keeps its turn.
	turnLength = 5 * time.Second
	// stepTimeout keeps a dead connection from stopping the reaper for good.
	stepTimeout = time.Minute
)

var errTurnLost = errors.New("sqllock: another reaper took over")

// A turn is a counter that holds a time: when the last cleanup ended or, while one
// runs, a time a little ahead.
type turn struct {
	store *store.Store
	quick store.Runner // for the statements that never wait long
	value int64
	clock time.Time // the database's, as of read
	read  time.Time
}

func (t *turn) now() int64 { return t.clock.Add(time.Since(t.read)).UnixMicro() }

// take returns zero if the turn is ours, and otherwise how long to wait.
func (t *turn) take(ctx context.Context, interval time.Duration) (wait time.Duration, err error) {
	err = t.step(ctx, t.quick, func(ctx context.Context, c *store.Conn) (err error) {
		t.value = -1
		err = c.Query(ctx, readCounter, store.Into(&t.value), counter)
		if err == nil && t.value < 0 {
			t.value = 0
			_, err = c.Exec(ctx, createCounter, counter)
		}
		if err == nil {
			t.clock, err = store.Now(ctx, c)
			t.read = time.Now()
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	// A time far ahead is from before the clock was set back.
	ahead := time.UnixMicro(t.value).Sub(t.clock)
	if ahead+interval > 0 && ahead <= 2*turnLength {
		return ahead + interval, nil
	}
	err = t.set(ctx, turnLength)
	if errors.Is(err, errTurnLost) {
		return interval + turnLength, nil
	}
	return 0, err
}

func (t *turn) halfGone() bool { return t.value-t.now() <= turnLength.Microseconds()/2 }

func (t *turn) extend(ctx context.Context) error {
	if !t.halfGone() {
		return nil
	}
	return t.set(ctx, turnLength)
}

// end gives the turn up, as if that had happened some time ago.
func (t *turn) end(ctx context.Context, ago time.Duration) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = t.set(ctx, -ago) // or else it runs out
}

func (t *turn) set(ctx context.Context, ahead time.Duration) error {
	return t.step(ctx, t.quick, func(ctx context.Context, c *store.Conn) error { return t.swap(ctx, c, ahead) })
}

func (t *turn) swap(ctx context.Context, c *store.Conn, ahead time.Duration) error {
	value := t.now() + ahead.Microseconds()
	r, err := c.Exec(ctx, swapCounter, counter, t.value, value)
	if err == nil && r.Rows == 0 {
		return errTurnLost
	}
	if err == nil {
		t.value = value
	}
	return err
}

func (t *turn) step(ctx context.Context, run store.Runner, fn func(context.Context, *store.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	return t.store.WhileOpen(ctx, func(ctx context.Context) error {
		return run(ctx, func(c *store.Conn) error { return fn(ctx, c) })
	})
}
