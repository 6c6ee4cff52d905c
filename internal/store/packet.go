package store

import (
	"context"
	"fmt"

	"github.com/sqllock/sqllock/internal/stmt"
)

// A bound is a statement that is ready for the driver.
type bound struct {
	text   string
	values []any
	// large means that it may be over the server's max_allowed_packet.
	large bool
	// halves, if set, are the arguments of smaller statements to run in its place.
	halves [][]any
}

func (p *pool) bind(st *stmt.Statement, schema *stmt.Schema, args []any, mayPrepare bool) bound {
	d := p.backend.Dialect
	text, values := st.Bind(d, args...)
	if p.backend.Unprepared != nil && !mayPrepare {
		values = append([]any{p.backend.Unprepared}, values...)
	}
	b := bound{text: schema.Qualify(text), values: values, large: stmt.MayOverflow(d, text, values)}
	if b.large {
		b.halves = st.Halves(d, args)
	}
	return b
}

func (b bound) execHalves(ctx context.Context, q Querier, st *stmt.Statement) (sum Result, err error) {
	for _, args := range b.halves {
		r, err := q.Exec(ctx, st, args...)
		if err != nil {
			return Result{}, err
		}
		sum.Rows += r.Rows
	}
	return sum, nil
}

func (b bound) queryHalves(ctx context.Context, q Querier, st *stmt.Statement, each func(Scan) error) error {
	for _, args := range b.halves {
		if err := q.Query(ctx, st, each, args...); err != nil {
			return err
		}
	}
	return nil
}

// blameSize names a cause that the server may not: it can hang up before its answer is read.
func (b bound) blameSize(ctx context.Context, err error) error {
	if b.large && Is(err, Broken) && ctx.Err() == nil {
		return fmt.Errorf("%w; the statement is large, so max_allowed_packet may be too low for it", err)
	}
	return err
}
