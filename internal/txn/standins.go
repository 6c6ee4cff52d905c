package txn

import (
	"context"
	"time"

	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/store"
)

// noteLeased remembers the key of a txlock that a lease was in the way of. lost may be nil.
func (s *series) noteLeased(lost *loss) {
	if lost == nil || lost.leased == nil {
		return
	}
	if s.leased == nil {
		s.leased = map[store.FenceRow]bool{}
	}
	s.leased[rowKey{lost.leased, held.Key{Name: lost.key}}.row()] = true
}

// wantStandIns has the run wait for those txlocks as it does for leases. They come after
// the leases, one of which may be on the same key.
func (t *Tx) wantStandIns(rows []rowKey) (wants []held.Want) {
	seen := map[store.FenceRow]bool{}
	for _, k := range rows {
		if k.Leased() || !t.series.leased[k.row()] || seen[k.row()] {
			continue
		}
		seen[k.row()] = true
		wants = append(wants, held.Want{Name: k.Name, Take: func(ctx context.Context, limit time.Duration) (held.Key, error) {
			return held.Key{}, t.series.waiting(ctx, func(ctx context.Context) error { return t.takeStandIn(ctx, k, limit) })
		}})
	}
	return wants
}

func (t *Tx) takeStandIn(ctx context.Context, k rowKey, limit time.Duration) error {
	if _, own, err := fencerow.HeldAs(ctx, k.store, k.Name, t.ahead); own || err != nil {
		return err
	}
	in, err := fencerow.AwaitStandIn(ctx, k.store, k.Name, limit)
	if err == nil {
		t.standIns = append(t.standIns, in)
	}
	return err
}
