package drivertest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sqllock/sqllock/lock"
)

var exclusionCases = []testCase{
	{name: "one holder", run: oneHolder},
	{name: "one winner among tries", run: oneWinner},
	{name: "many keys at once", run: manyKeys},
	{name: "keys are bytes", run: keysAreBytes},
	{name: "one client does not re-enter", run: noImplicitReentry},
	{name: "a waiter follows a release", run: waiterFollows},
	{name: "tokens rise", needs: Tokens, run: tokensRise},
}

func oneHolder(s *suite) {
	lockers := []*lock.Locker{s.locker(), s.locker(), s.locker()}
	var r room
	s.together(9, func(i int) error {
		for range 5 {
			if err := lockers[i%3].Do(s.ctx, "k", r.alone); err != nil {
				return err
			}
		}
		return nil
	})
	s.free(s.locker(), "k")
}

func oneWinner(s *suite) {
	lockers := []*lock.Locker{s.locker(), s.locker(), s.locker()}
	for round := range 4 {
		won := make(chan *lock.Lease, 6)
		s.together(6, func(i int) error {
			lease, err := lockers[i%3].TryAcquire(s.ctx, fmt.Sprint("k", round/2)) // a new key, then a used one
			if err == nil {
				won <- lease
			} else if !errors.Is(err, lock.ErrBusy) {
				return err
			}
			return nil
		})
		s.Len(won, 1)
		s.NoError((<-won).Release(s.ctx))
	}
}

// Calls that share a statement must each get their own answer.
func manyKeys(s *suite) {
	a, b := s.locker(), s.locker()
	for i := 0; i < 12; i += 3 {
		s.acquire(a, fmt.Sprint(i))
	}
	for range 2 {
		s.together(12, func(i int) error {
			err := b.TryDo(s.ctx, fmt.Sprint(i), nothing)
			if errors.Is(err, lock.ErrBusy) != (i%3 == 0) || err != nil && i%3 != 0 {
				return fmt.Errorf("key %d gave: %w", i, err)
			}
			return nil
		})
	}
}

func keysAreBytes(s *suite) {
	a, b := s.locker(), s.locker()
	long := strings.Repeat("x", 1023)
	for _, pair := range [][2]string{
		{"key", "KEY"}, {"e", "é"}, {"a", "a "}, {"a", "a\x00"}, {"a\x00b", "a\x00c"}, {"\xff", "\xfe"}, {"🔒", "🔑"},
		{long + "a", long + "b"}, {strings.Repeat("\x00", 1024), strings.Repeat("\x00", 1023)},
		{`'; --"\{,}`, `'; --"\{,} `}, {"a/b", "a%2Fb"}, {"-", "NULL"},
	} {
		lease := s.acquire(a, pair[0])
		s.busy(b, pair[0])
		s.free(b, pair[1])
		s.NoError(lease.Release(s.ctx))
	}
	for _, key := range []string{"", long + "ab"} {
		s.ErrorIs(a.TryDo(s.ctx, key, nothing), lock.ErrInvalidKey)
	}

	s.acquire(a, "b:c", lock.WithNamespace(s.namespace+"a"))
	s.free(b, "c", lock.WithNamespace(s.namespace+"a:b"))
	s.free(b, "b:c")
	s.busy(b, "b:c", lock.WithNamespace(s.namespace+"a"))
}

func noImplicitReentry(s *suite) {
	client := s.client()
	r := s.request("k", false)
	r.TTL = 30 * time.Second
	g, err := client.Acquire(s.ctx, r)
	s.NoError(err)
	r.ID = s.request("k", false).ID
	_, err = client.Acquire(s.ctx, r)
	s.ErrorIs(err, lock.ErrBusy)
	s.NoError(g.Check(s.ctx))
	s.NoError(g.Release(s.ctx))
	s.ErrorIs(g.Check(s.ctx), lock.ErrLost)
	s.free(s.locker(), "k")
}

func waiterFollows(s *suite) {
	a, b := s.locker(), s.locker()
	lease := s.acquire(a, "k")
	waiter := start(func() error { return b.Do(s.ctx, "k", nothing) })
	s.busyFor(300*time.Millisecond, s.locker(), "k")
	s.Empty(waiter)
	s.NoError(lease.Release(s.ctx))
	s.NoError(receive(s, waiter)) // sooner than the TTL
}

func tokensRise(s *suite) {
	lockers := []*lock.Locker{s.locker(), s.locker()}
	var mu sync.Mutex
	var last int64
	draw := func(ctx context.Context) (int64, error) {
		lease, _ := lock.FromContext(ctx)
		return lease.Token(ctx)
	}
	s.together(12, func(i int) error {
		return lockers[i%2].Do(s.ctx, "k", func(ctx context.Context) error {
			token, err := draw(ctx)
			mu.Lock()
			defer mu.Unlock()
			if err != nil || token <= last {
				return errors.Join(err, fmt.Errorf("token %d after %d", token, last))
			}
			last = token
			return lockers[i%2].Do(ctx, "k", func(ctx context.Context) error {
				if again, err := draw(ctx); again != token {
					return errors.Join(err, fmt.Errorf("re-entry has token %d, not %d", again, token))
				}
				return nil
			})
		})
	})

	lease := s.acquire(lockers[0], "k")
	s.NoError(lease.Release(s.ctx))
	_, err := lease.Token(s.ctx)
	s.ErrorIs(err, lock.ErrLost)
}
