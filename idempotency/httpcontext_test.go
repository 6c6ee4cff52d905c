package idempotency

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
)

func TestWhatEndsAHandlersContext(t *testing.T) {
	shutdown := errors.New("shutting down")
	for name, c := range map[string]struct {
		inTx, leased bool
		cause, want  error
	}{
		"a disconnect":               {want: context.DeadlineExceeded},
		"a cause":                    {cause: shutdown, want: shutdown},
		"a disconnect under a lease": {leased: true, want: context.Canceled},
		"a disconnect in a tx":       {inTx: true, want: context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				outer := t.Context()
				if c.leased {
					l, err := lock.New(memory.New())
					require.NoError(t, err)
					defer l.Close(outer)
					lease, err := l.Acquire(outer, "k")
					require.NoError(t, err)
					outer = lease.Context()
				}
				outer, stop := context.WithTimeout(outer, time.Hour)
				defer stop()
				client, cancel := context.WithCancelCause(outer)
				ctx, begin, end := (&handler{inTx: c.inTx}).context(client)
				defer end()
				require.True(t, begin())
				time.Sleep(2 * patience)
				cancel(c.cause)
				<-ctx.Done()
				require.Equal(t, c.want, context.Cause(ctx))
			})
		})
	}
}
