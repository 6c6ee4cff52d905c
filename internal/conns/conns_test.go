package conns

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sqllock/sqllock/lock/driver"
)

// Whatever the callers do, the limit holds, no renewal waits for slow work, everyone who
// stays is served, and nothing is left.
func TestAnyCallers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			p, s := newPool(t, rapid.IntRange(2, 8).Draw(t, "size"))
			refuses, full := rapid.Bool().Draw(t, "refuses"), rapid.Bool().Draw(t, "full")
			p.refuses.Store(refuses)
			empty := func() {}
			if full && !refuses {
				empty = p.fill()
			}
			leave := s.Open()
			milliseconds := func(most int, what string) time.Duration {
				return time.Duration(rapid.IntRange(0, most).Draw(t, what)) * time.Millisecond
			}
			var callers sync.WaitGroup
			const most = 40
			for range rapid.IntRange(1, most).Draw(t, "callers") {
				use, broken := Use(rapid.IntRange(0, int(Kept)).Draw(t, "use")), rapid.Bool().Draw(t, "broken")
				after, hold, patience := milliseconds(300, "after"), time.Millisecond, time.Hour
				if use >= Work {
					hold = milliseconds(2000, "hold")
				}
				if rapid.Bool().Draw(t, "hangs up") || use == Kept {
					patience = milliseconds(50, "patience")
				}
				callers.Go(func() {
					time.Sleep(after)
					ctx, cancel := context.WithTimeout(context.Background(), patience)
					defer cancel()
					waited, err := p.use(ctx, s, use, hold, broken)
					assert.True(t, err == nil || patience < time.Hour, "%v", err)
					if use <= Lock && !refuses {
						assert.LessOrEqual(t, waited, 3*most*time.Millisecond, "it waited for more than short statements")
					}
				})
			}
			callers.Wait()
			assert.LessOrEqual(t, p.most.Load(), int64(Limit))

			time.Sleep(keepExtra + 2*idleTick)
			assert.LessOrEqual(t, p.own.Load(), int64(1), "when it is quiet")
			leave(context.Background())
			empty()
			assert.Zero(t, p.own.Load())
			assert.Empty(t, p.places)
		})
	})
}

func each(t *testing.T, size int, fn func(*testing.T, *pool, *Set[*conn])) {
	synctest.Test(t, func(t *testing.T) {
		p, s := newPool(t, size)
		defer s.Open()(context.Background())
		fn(t, p, s)
	})
}

func (p *pool) brieflyUse(t *testing.T, s *Set[*conn]) {
	_, err := p.use(t.Context(), s, Lock, time.Millisecond, false)
	require.NoError(t, err)
}

func TestTheLastConnectionIsKeptForMinutes(t *testing.T) {
	each(t, 4, func(t *testing.T, p *pool, s *Set[*conn]) {
		for range 10 {
			p.brieflyUse(t, s)
			time.Sleep(time.Minute)
		}
		require.EqualValues(t, 1, p.dials.Load())
		time.Sleep(keepLast)
		require.Zero(t, p.own.Load())
	})
}

func TestABusyConnectionIsReplacedAfterItsLifetime(t *testing.T) {
	each(t, 4, func(t *testing.T, p *pool, s *Set[*conn]) {
		p.lifetime = 100 * time.Millisecond
		for start := time.Now(); time.Since(start) < time.Second; {
			p.brieflyUse(t, s)
		}
		require.InDelta(t, 10, p.dials.Load(), 1)
	})
}

func TestConnectionsEndWithThePool(t *testing.T) {
	each(t, 4, func(t *testing.T, p *pool, s *Set[*conn]) {
		p.brieflyUse(t, s)
		p.isClosed.Store(true)
		time.Sleep(2 * idleTick)
		require.Zero(t, p.own.Load())
	})
}

func TestWithNoUserNothingIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, s := newPool(t, 4)
		p.brieflyUse(t, s)
		require.Equal(t, [2]int{0, 0}, [2]int{int(p.dials.Load()), len(p.places)})
		p.fill()
		p.brieflyUse(t, s)
		require.Equal(t, [2]int64{1, 0}, [2]int64{p.dials.Load(), p.own.Load()})
	})
}

func TestARefusedCallerIsToldOfThePoolAndTheServer(t *testing.T) {
	each(t, 7, func(t *testing.T, p *pool, s *Set[*conn]) {
		p.refuses.Store(true)
		p.fill()
		waited, err := p.use(t.Context(), s, Lock, 0, false)
		require.ErrorIs(t, err, driver.ErrUnavailable)
		require.ErrorContains(t, err, "all 7")
		require.ErrorContains(t, err, errTooMany.Error())
		require.InDelta(t, Starvation, waited, float64(2*stall))

		time.AfterFunc(time.Second/2, func() { p.refuses.Store(false) })
		p.brieflyUse(t, s)
	})
}

func TestSparesHelpWithABacklogAndLeaveThePoolAConnection(t *testing.T) {
	each(t, 10, func(t *testing.T, p *pool, s *Set[*conn]) {
		var callers sync.WaitGroup
		for range 200 {
			callers.Go(func() { _, _ = p.use(t.Context(), s, Work, 50*time.Millisecond, false) })
		}
		time.Sleep(300 * time.Millisecond)
		synctest.Wait()
		require.Len(t, p.places, Spares(10))
		empty := p.fill()
		time.Sleep(100 * time.Millisecond)
		synctest.Wait()
		require.Len(t, p.places, 9)
		callers.Wait()
		empty()
		time.Sleep(2 * keepBorrowed)
		require.Empty(t, p.places)
	})
}

func TestPinsGoToNestedCallersAndThenByAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pins, start := &Pins{Usage: func() (int, int) { return 4, 0 }}, time.Now()
		claim := func(age time.Duration, held ...*Pin) (*Pin, error) {
			return pins.Claim(t.Context(), Claim{Since: start.Add(-age), Until: start.Add(time.Second), Held: held})
		}
		first, _ := claim(0)
		second, _ := claim(0)
		served := make(chan string, 3)
		for name, ask := range map[string]func() (*Pin, error){
			"young":  func() (*Pin, error) { return claim(1) },
			"old":    func() (*Pin, error) { return claim(2) },
			"nested": func() (*Pin, error) { return claim(0, first) },
		} {
			go func() {
				pin, err := ask()
				assert.NoError(t, err)
				served <- name
				pin.Release()
			}()
		}
		synctest.Wait()
		_, err := claim(0, second)
		require.ErrorIs(t, err, driver.ErrUnsupported, "every holder waits for one more")
		second.Release()
		require.Equal(t, []string{"nested", "old", "young"}, []string{<-served, <-served, <-served})

		_, _ = claim(0)
		_, err = claim(0)
		require.ErrorIs(t, err, driver.ErrFull)
	})
}

func TestARenewalTurnsToThePoolWhenSlowWorkHasOurOnlyConnection(t *testing.T) {
	each(t, 3, func(t *testing.T, p *pool, s *Set[*conn]) {
		p.brieflyUse(t, s)
		p.refuses.Store(true)
		var work sync.WaitGroup
		defer work.Wait()
		work.Go(func() { _, _ = p.use(t.Context(), s, Work, time.Minute, false) })
		time.Sleep(time.Second)
		waited, err := p.use(t.Context(), s, Renewal, 0, false)
		require.NoError(t, err)
		require.Less(t, waited, redial)
	})
}

func TestThePoolGetsItsConnectionBackOnceTheServerTakesOurs(t *testing.T) {
	each(t, 4, func(t *testing.T, p *pool, s *Set[*conn]) {
		p.refuses.Store(true)
		p.brieflyUse(t, s)
		p.refuses.Store(false)
		for start := time.Now(); time.Since(start) < 2*Starvation; time.Sleep(time.Second) {
			p.brieflyUse(t, s)
		}
		require.EqualValues(t, 1, p.own.Load())
		require.Empty(t, p.places)
	})
}

func TestAClaimBesideAFullPoolIsRefusedInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pins, start := &Pins{Usage: func() (int, int) { return 3, 3 }}, time.Now()
		claim := func() error {
			_, err := pins.Claim(t.Context(), Claim{Until: time.Now().Add(time.Second)})
			return err
		}
		require.NoError(t, claim())
		for time.Since(start) < Starvation {
			require.ErrorIs(t, claim(), driver.ErrFull)
		}
		require.ErrorIs(t, claim(), ErrStarved)
	})
}

func TestPinsLeaveStatementsAConnectionThatWasBorrowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, s := newPool(t, 2)
		defer s.Open()(t.Context())
		p.refuses.Store(true)
		_, err := p.use(t.Context(), s, Lock, 0, false)
		require.NoError(t, err)
		pin, err := s.Take(t.Context(), Pinned)
		require.NoError(t, err)
		defer s.Put(pin, false)
		size, inUse := p.Usage()
		require.Equal(t, size, inUse)
	})
}

func TestPinsLeaveAConnectionForStatements(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &Set[int]{limit: Limit, idle: []*Slot[int]{{use: Work}}}
		for range rapid.IntRange(0, 3).Draw(t, "others") {
			s.idle = append(s.idle, &Slot[int]{origin: rapid.SampledFrom([]origin{own, standIn}).Draw(t, "origin"), use: rapid.SampledFrom([]Use{Work, Pinned}).Draw(t, "use")})
		}
		for range len(s.idle) {
			s.takeIdle(Pinned, true)
		}
		require.Len(t, s.idle, 1)
	})
}
