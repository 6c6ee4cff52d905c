package sqllock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
)

// A run is one call of Run.
type run struct {
	ctx  context.Context // ends when the loops are to stop
	over bool            // under Client.mu
}

// Run runs jobs and tasks until ctx ends or Close is called. It then starts no more, gives
// those that are running the grace period, and returns nil.
//
// An outage is logged and waited out. After a failure that waiting cannot mend, such as
// missing tables, Run stops in the same way and returns it.
func (c *Client) Run(ctx context.Context) error { return c.untilClose(ctx, c.runLoops) }

func (c *Client) runLoops(ctx context.Context) error {
	loops, ctx := errgroup.WithContext(ctx)
	finish, err := c.startRun(ctx)
	if err != nil {
		return err
	}
	defer finish()
	loops.Go(func() error { return c.Cron.Run(ctx) })
	loops.Go(func() error { return c.Tasks.Run(ctx) })
	return loops.Wait()
}

func (c *Client) startRun(ctx context.Context) (finish func(), err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.run != nil && !c.run.over {
		return nil, errors.New("sqllock: the client is already running")
	}
	c.run = &run{ctx: ctx}
	clear(c.failing)
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.run.over = true
	}, nil
}

// A call is Run, or a tick of a wrapped job, in progress.
type call struct {
	stop context.CancelCauseFunc
	done chan struct{}
}

// untilClose calls fn with a context that Close ends. Close then waits for it.
func (c *Client) untilClose(ctx context.Context, fn func(context.Context) error) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	this := &call{stop: stop, done: make(chan struct{})}
	if err := c.enter(this); err != nil {
		return err
	}
	defer c.leave(this)
	err := fn(ctx)
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errClosed) {
		return fmt.Errorf("%w: %w", errClosed, err)
	}
	return err
}

func (c *Client) enter(this *call) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closing {
		return errClosed
	}
	c.calls[this] = struct{}{}
	return nil
}

func (c *Client) leave(this *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.calls, this)
	close(this.done)
}

// stopCalls stops them all before it waits, so that none takes a place that another leaves.
func (c *Client) stopCalls(ctx context.Context) error {
	c.mu.Lock()
	c.closing = true
	calls := slices.Collect(maps.Keys(c.calls))
	c.mu.Unlock()
	for _, call := range calls {
		call.stop(errClosed)
	}
	for _, call := range calls {
		select {
		case <-call.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
