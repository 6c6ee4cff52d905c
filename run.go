package sqllock

import (
	"cmp"
	"context"
	"errors"
)

// A run is one call of Run.
type run struct {
	ctx  context.Context // ends when the loops are to stop
	stop context.CancelCauseFunc
	done chan struct{}
}

func (r *run) isOver() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// Run runs jobs and tasks until ctx ends or Close is called. It then starts no more, gives
// those that are running the grace period, and returns nil.
//
// An outage is logged and waited out. After a failure that waiting cannot mend, such as
// missing tables, Run stops in the same way and returns it.
func (c *Client) Run(ctx context.Context) error {
	r, err := c.startRunning(ctx)
	if err != nil {
		return err
	}
	defer close(r.done)
	loops := []func(context.Context) error{c.Cron.Run, c.Tasks.Run}
	ended := make(chan error, len(loops))
	for _, loop := range loops {
		go func() { ended <- loop(r.ctx) }()
	}
	for range loops {
		err = cmp.Or(err, <-ended)
		r.stop(err)
	}
	return err
}

func (c *Client) startRunning(ctx context.Context) (*run, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closing:
		return nil, errClosed
	case c.run != nil && !c.run.isOver():
		return nil, errors.New("sqllock: the client is already running")
	}
	c.run = &run{done: make(chan struct{})}
	c.run.ctx, c.run.stop = context.WithCancelCause(ctx)
	clear(c.failing)
	return c.run, nil
}

func (c *Client) stopRunning(ctx context.Context) error {
	c.mu.Lock()
	r := c.run
	c.closing = true
	c.mu.Unlock()
	if r == nil || r.isOver() {
		return nil
	}
	r.stop(nil)
	select {
	case <-r.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
