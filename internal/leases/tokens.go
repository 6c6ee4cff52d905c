package leases

import (
	"context"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/store"
)

// Fencing tokens come from one counter, shared by every key and every strategy. A
// committed row survives a crash, which a sequence may not.

var advance = statement("advance")

func (t *Table) drawAll(ctx context.Context, calls []*batch.Call[*int64]) {
	var first int64
	err := t.store.Vital(ctx, func(c *store.Conn) (err error) {
		first, err = AdvanceTokens(ctx, c, t.store.Dialect(), len(calls))
		return err
	})
	for i, call := range calls {
		*call.Item = first + int64(i)
		call.Answer(err)
	}
}

// DrawToken returns a token above all that were drawn before the call.
func (t *Table) DrawToken(ctx context.Context) (int64, error) {
	token := new(int64)
	if err := t.draws.Do(ctx, token); err != nil {
		return 0, err
	}
	return *token, nil
}

// AdvanceTokens draws n consecutive tokens and returns the first.
func AdvanceTokens(ctx context.Context, q store.Querier, d dialect.Dialect, n int) (first int64, err error) {
	var last store.Result
	if d.Has(dialect.InsertID) {
		last, err = q.Exec(ctx, advance, int64(n))
	} else {
		err = q.Query(ctx, advance, store.Into(&last.ID), int64(n))
	}
	return last.ID - int64(n) + 1, err
}
