package lock_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
)

func TestBadOptionsAreRefused(t *testing.T) {
	for want, option := range map[string]lock.Option{
		"TTL 999ms":        lock.WithTTL(999 * time.Millisecond),
		"TTL 25h":          lock.WithTTL(25 * time.Hour),
		"negative":         lock.WithMaxHold(-1),
		"129 bytes":        lock.WithNamespace(strings.Repeat("n", 129)),
		"needs a function": lock.WithHook(nil),
	} {
		_, err := lock.New(memory.New(), option)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, newLocker(t, memory.New()).Do(t.Context(), "k", nil, option), want)
	}
	_, err := lock.New(nil)
	require.ErrorContains(t, err, "needs a driver")
}

func TestACallOverridesTheDefaultsForItselfAlone(t *testing.T) {
	require.Equal(t, 30*time.Second, newLocker(t, memory.New()).TTL())

	l := newLocker(t, memory.New(), lock.WithNamespace("a"), lock.WithTTL(time.Hour), lock.WithWait(-1))
	acquire(t, l, "k")
	require.NoError(t, l.Do(t.Context(), "k", nothing, lock.WithNamespace("b"), lock.WithTTL(time.Minute)))
	require.ErrorIs(t, l.Do(t.Context(), "k", nothing), lock.ErrBusy)
	require.Equal(t, "a", l.Namespace())
	require.Equal(t, time.Hour, l.TTL())
}

func TestWait(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := memory.New()
		l := newLocker(t, d)
		acquire(t, l, "k")
		for _, l := range []*lock.Locker{l, newLocker(t, d)} {
			began := time.Now()
			require.ErrorIs(t, l.TryDo(t.Context(), "k", nothing, lock.WithWait(time.Hour)), lock.ErrBusy)
			require.Zero(t, time.Since(began))
			require.ErrorIs(t, l.Do(t.Context(), "k", nothing, lock.WithWait(5*time.Second)), lock.ErrBusy)
			require.Equal(t, 5*time.Second, time.Since(began))
		}
	})
}
