package batch

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/pause"
)

// A flight is a batch that waits for the test to land it.
type flight struct {
	ctx   context.Context
	items []int
	land  func()
}

// manual returns a batcher that answers each item with its own number.
func manual(session time.Duration) (*Batcher[int], <-chan flight) {
	flights := make(chan flight, 10)
	return &Batcher[int]{Tasks: background.New(), Session: session, Run: func(ctx context.Context, calls []*Call[int]) {
		landed := make(chan struct{})
		f := flight{ctx: ctx, land: func() { close(landed); synctest.Wait() }}
		for _, c := range calls {
			f.items = append(f.items, c.Item)
		}
		flights <- f
		<-landed
		for _, c := range calls {
			c.Answer(errors.New(strconv.Itoa(c.Item)))
		}
	}}, flights
}

// enqueue returns once the call is waiting.
func enqueue(ctx context.Context, b *Batcher[int], item int) <-chan error {
	answer := make(chan error, 1)
	go func() { answer <- b.Do(ctx, item) }()
	synctest.Wait()
	return answer
}

func TestCallsThatQueueShareABatchWithoutDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, flights := manual(0)
		began := time.Now()
		var answers []<-chan error
		for i := range maxSize + 3 {
			answers = append(answers, enqueue(t.Context(), b, i))
		}
		for _, size := range []int{1, maxSize, 2} {
			f := <-flights
			require.Len(t, f.items, size)
			f.land()
		}
		for i, answer := range answers {
			require.EqualError(t, <-answer, strconv.Itoa(i))
		}
		require.Zero(t, time.Since(began))
	})
}

func TestAStalledBatchIsOvertaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, flights := manual(0)
		first, second := enqueue(t.Context(), b, 1), enqueue(t.Context(), b, 2)
		slow := <-flights
		(<-flights).land()
		require.EqualError(t, <-second, "2")
		slow.land()
		require.EqualError(t, <-first, "1")
	})
}

func TestASessionRunsOneBatchAtATimeOnItsOwnDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, flights := manual(time.Hour)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		enqueue(ctx, b, 1)
		enqueue(ctx, b, 2)
		slow := <-flights
		time.Sleep(time.Hour)
		require.NoError(t, slow.ctx.Err())
		require.Empty(t, flights)
		slow.land()
		(<-flights).land()
	})
}

func TestACallerThatLeavesIsUndoneAndCancelsNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, flights := manual(0)
		undone := map[int]string{}
		b.Undo = func(item int, err error) { undone[item] = err.Error() }
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		enqueue(t.Context(), b, 0)
		leaves, stays := enqueue(brief, b, 1), enqueue(t.Context(), b, 2)
		(<-flights).land()

		f := <-flights
		require.ErrorIs(t, <-leaves, context.DeadlineExceeded)
		time.Sleep(pause.Hung / 2)
		require.NoError(t, f.ctx.Err())
		f.land()
		require.EqualError(t, <-stays, "2")
		require.Equal(t, map[int]string{1: "1"}, undone)
	})
}

func TestALoneCallerRunsItsOwnBatchAndCutsItShortOnlyIfItStalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, flights := manual(0)
		b.Alone = func(item int) bool { return item == 1 }
		ctx, cancel := context.WithCancel(t.Context())
		lone := enqueue(ctx, b, 1)
		f := <-flights
		next := enqueue(t.Context(), b, 2)

		cancel()
		synctest.Wait()
		require.Empty(t, lone, "the caller is inside Run")
		require.NoError(t, f.ctx.Err())
		began := time.Now()
		<-f.ctx.Done()
		require.Equal(t, stalled, time.Since(began))
		f.land()
		require.ErrorIs(t, <-lone, context.Canceled)

		(<-flights).land()
		require.EqualError(t, <-next, "2")
	})
}
