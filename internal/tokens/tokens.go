// Package tokens draws fencing tokens from one counter, shared by every key and
// every strategy. A committed row survives a crash, which a sequence may not.
package tokens

import (
	"context"
	"embed"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/tasks"
)

//go:embed *.sql
var files embed.FS
var advance = stmt.Load(files)("advance")

// A Source draws tokens for concurrent callers in one statement.
type Source struct{ draws batch.Batcher[*int64] }

// New returns a source.
func New(s *store.Store, t *tasks.Group) *Source {
	return &Source{batch.Batcher[*int64]{Tasks: t, Run: func(ctx context.Context, calls []*batch.Call[*int64]) {
		var first int64
		err := s.Quick(ctx, func(c *store.Conn) (err error) {
			first, err = Advance(ctx, c, s.Dialect(), len(calls))
			return err
		})
		for i, call := range calls {
			*call.Item = first + int64(i)
			call.Answer(err)
		}
	}}}
}

// Draw returns a token above all that were drawn before the call.
func (s *Source) Draw(ctx context.Context) (int64, error) {
	token := new(int64)
	if err := s.draws.Do(ctx, token); err != nil {
		return 0, err
	}
	return *token, nil
}

// Advance draws n consecutive tokens and returns the first.
func Advance(ctx context.Context, q store.Querier, d stmt.Dialect, n int) (first int64, err error) {
	var last store.Result
	if d == stmt.MySQL {
		last, err = q.Exec(ctx, advance, int64(n))
	} else {
		err = q.Query(ctx, advance, store.Into(&last.ID), int64(n))
	}
	return last.ID - int64(n) + 1, err
}
