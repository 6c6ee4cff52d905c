package drivertest

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/sqllock/sqllock/lock"
)

var modelCases = []testCase{{name: "random requests agree with a model", run: againstModel}}

// A claim is a request in the model. Keys "a" to "c" are read-write locks, and
// "p" and "q" have two permits each.
type claim struct {
	keys   []string
	shared bool
	lease  *lock.Lease
}

func (c claim) permit() bool { return c.keys[0] >= "p" }

func (c claim) fits(held []claim) bool {
	for _, key := range c.keys {
		others := 0
		for _, h := range held {
			if slices.Contains(h.keys, key) && (!c.shared || !h.shared) {
				others++
			}
		}
		if others > 1 || others > 0 && !c.permit() {
			return false
		}
	}
	return true
}

func againstModel(s *suite) {
	const seed = 7
	random := rand.New(rand.NewPCG(seed, seed))
	lockers := []*lock.Locker{s.locker(), s.locker(), s.locker()}
	var held []claim
	for step := range 100 {
		if i := random.IntN(8); i < len(held) {
			s.NoError(held[i].lease.Release(s.ctx))
			held = slices.Delete(held, i, i+1)
			continue
		}
		var c claim
		opts, names := []lock.Option{lock.WithWait(0)}, "abc"
		switch kind := random.IntN(4); {
		case kind == 0:
			opts, names = append(opts, lock.WithPermits(2)), "pq"
		case kind > 1 && !slices.Contains(s.without, Shared):
			opts, c.shared = append(opts, lock.Shared()), true
		}
		if random.IntN(4) == 0 && !slices.Contains(s.without, Fair) {
			opts = append(opts, lock.Fair())
		}
		for range 1 + random.IntN(2) {
			c.keys = append(c.keys, string(names[random.IntN(len(names))]))
		}

		var err error
		c.lease, err = lockers[random.IntN(3)].AcquireAll(s.ctx, c.keys, opts...)
		where := fmt.Sprintf("seed %d, step %d: %+v beside %+v", seed, step, c, held)
		if c.fits(held) {
			s.NoError(err, where)
			held = append(held, c)
		} else {
			s.ErrorIs(err, lock.ErrBusy, where)
		}
	}
}
