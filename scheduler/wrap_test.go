package scheduler_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqllocktest"
)

// A countdown is a context that ends just after it has been looked at a number of
// times, which puts its end at each step of a call in turn.
type countdown struct {
	context.Context
	end  func()
	left atomic.Int32 // zero until the count starts
}

func (c *countdown) looked() {
	if c.left.Add(-1) == 0 {
		c.end()
	}
}

func (c *countdown) Err() error            { defer c.looked(); return c.Context.Err() }
func (c *countdown) Done() <-chan struct{} { defer c.looked(); return c.Context.Done() }

func TestRunTickReturnsTheJobsErrorWheneverItsContextEnds(t *testing.T) {
	t.Parallel()
	for _, jobErr := range []error{nil, errors.New("out of paper")} {
		s := withHooks(t)
		for looks := range int32(10) {
			parent, end := context.WithCancel(t.Context())
			defer end()
			ctx := &countdown{Context: parent, end: end}
			w, err := s.Wrap(fmt.Sprint("job", looks), "@every 1s", func(context.Context, scheduler.Run) error {
				if ctx.left.Store(looks); looks == 0 {
					end()
				}
				return jobErr
			})
			require.NoError(t, err)
			err = w.RunTick(ctx, w.Next(time.Now().Add(-time.Second)))
			require.ErrorIs(t, err, jobErr, "after %d looks", looks)
			require.NotErrorIs(t, err, context.Canceled, "after %d looks", looks)
		}
	}
}

func TestRunDoesNotWaitForAWrappedJob(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := sqllocktest.New(t).Client().Cron
		running, stop := context.WithCancel(t.Context())
		finish := make(chan struct{})
		w, err := s.Wrap("job", "@hourly", func(context.Context, scheduler.Run) error {
			stop()
			<-finish
			return nil
		})
		require.NoError(t, err)
		called := make(chan error, 1)
		go func() { called <- w.RunContext(t.Context()) }()

		began := time.Now()
		require.NoError(t, s.Run(running))
		took := time.Since(began)
		close(finish)
		require.NoError(t, <-called)
		require.Less(t, took, time.Second, "of virtual time")
	})
}
