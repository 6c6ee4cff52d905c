package transactions

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
)

const requests = 6

func TestDebitsUnderTxMiddlewareAreAllApplied(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		apps := []app{withTables(t, tg), newApp(t, tg)}
		guards := []*idempotency.Guard{apps[0].idempotency(t), apps[1].idempotency(t)}
		ctx := await.Bounded(t)
		errs := await.Together(requests, func(i int) error {
			return serve(ctx, guards[i%2], func(ctx context.Context, tx *sql.Tx) error {
				err := apps[i%2].locker.Do(ctx, key, func(ctx context.Context) error { return debit(ctx, tx) })
				time.Sleep(50 * time.Millisecond)
				return err
			})
		})()

		require.NoError(t, errors.Join(errs...))
		apps[0].requireDebits(t, requests)
	})
}

func TestNoSuccessWithoutItsDebitAfterAnEarlyRead(t *testing.T) {
	target.Each(t, target.Pairs(withSessions...), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		g := a.idempotency(t)
		for name, run := range map[string]runner{
			"TxMiddleware": func(ctx context.Context, fn txFunc) error { return serve(ctx, g, fn) },
			"own transaction": func(ctx context.Context, fn txFunc) error {
				tx, err := a.BeginTx(ctx, nil)
				if err != nil {
					return err
				}
				defer tx.Rollback()
				if err := fn(ctx, tx); err != nil {
					return err
				}
				return tx.Commit()
			},
		} {
			t.Run(name, func(t *testing.T) {
				a.MustExec(t, "UPDATE wallet SET debits = 0")
				ctx, allHaveRead := await.Bounded(t), newMeeting(requests)
				successes := 0
				for _, err := range await.Together(requests, func(int) error {
					return run(ctx, func(ctx context.Context, tx *sql.Tx) error {
						if err := read(ctx, tx); err != nil {
							return err
						}
						allHaveRead.join(ctx)
						return a.locker.Do(ctx, key, func(ctx context.Context) error {
							if err := fence.Guard(ctx, a.Handle, tx); err != nil {
								return err
							}
							return debit(ctx, tx)
						})
					})
				})() {
					if err == nil {
						successes++
					} else {
						require.ErrorIs(t, err, fence.ErrStaleSnapshot)
					}
				}
				a.requireDebits(t, successes)
				require.Positive(t, successes)
				if tg.Kind.IsPostgres() {
					require.Equal(t, requests, successes, "READ COMMITTED has no snapshot to be stale")
				}
			})
		}
	})
}
