package transactions

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/txlock"
)

func TestDoRollsBackOnErrorAndPanic(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		eachHost(t, a, twoDos, func(t *testing.T, run runner) {
			ctx, calls := await.Bounded(t), 0
			require.ErrorIs(t, run(ctx, func(ctx context.Context, tx *sql.Tx) error {
				calls++
				return errors.Join(note(ctx, tx, "failed"), errWork)
			}), errWork)
			require.Equal(t, 1, calls, "only a conflict runs it again")
			require.PanicsWithValue(t, errWork, func() {
				_ = run(ctx, func(ctx context.Context, tx *sql.Tx) error {
					require.NoError(t, errors.Join(note(ctx, tx, "panicked"), txlock.Lock(ctx, a.Handle, tx, key)))
					panic(errWork)
				})
			})
			require.NoError(t, run(ctx, func(ctx context.Context, tx *sql.Tx) error {
				return errors.Join(txlock.TryLock(ctx, a.Handle, tx, key), note(ctx, tx, "committed"))
			}))
			a.requireNotes(t, "committed")
		})
	})
}

func TestFenceDoNeedsALiveLease(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		require.Error(t, fence.Do(await.Bounded(t), a.Handle, debit))
		lease := a.acquire(t, key)
		require.NoError(t, lease.Release(await.Bounded(t)))
		require.ErrorIs(t, fence.Do(context.WithoutCancel(lease.Context()), a.Handle, debit), lock.ErrLost)
		a.requireDebits(t, 0)
	})
}

func TestDoRunsAgainAfterADeadlock(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		a.MustExec(t, "INSERT INTO wallet VALUES (2, 0)")
		eachHost(t, a, twoDos, func(t *testing.T, run runner) {
			a.MustExec(t, "UPDATE wallet SET debits = 0")
			ctx, bothHoldARow := await.Bounded(t), newMeeting(2)
			var calls atomic.Int32
			require.NoError(t, errors.Join(await.Together(2, func(i int) error {
				return run(ctx, func(ctx context.Context, tx *sql.Tx) error {
					calls.Add(1)
					update := a.SQL("UPDATE wallet SET debits = debits + 1 WHERE id = ?")
					if _, err := tx.ExecContext(ctx, update, 1+i); err != nil {
						return err
					}
					bothHoldARow.join(ctx)
					_, err := tx.ExecContext(ctx, update, 2-i)
					return err
				})
			})()...))
			require.Greater(t, calls.Load(), int32(2))
			require.EqualValues(t, 2, a.Int(t, "SELECT count(*) FROM wallet WHERE debits = 2"))
		})
	})
}

func TestDoRunsAgainAfterAStaleSnapshot(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		lease := a.acquire(t, "around")
		for name, run := range map[string]func(txFunc) error{
			"txlock.Do": func(fn txFunc) error {
				return txlock.Do(await.Bounded(t), a.Handle, "outer", fn, txlock.WithIsolation(sql.LevelRepeatableRead))
			},
			"fence.Do": func(fn txFunc) error {
				return fence.Do(lease.Context(), a.Handle, fn, fence.WithIsolation(sql.LevelRepeatableRead))
			},
		} {
			for inner, take := range map[string]txFunc{
				"txlock": func(ctx context.Context, tx *sql.Tx) error { return txlock.Lock(ctx, a.Handle, tx, key) },
				"lease":  func(ctx context.Context, _ *sql.Tx) error { return a.locker.Do(ctx, key, target.Nothing) },
			} {
				t.Run(name+"/"+inner, func(t *testing.T) {
					a.MustExec(t, "UPDATE wallet SET debits = 0")
					calls := 0
					require.NoError(t, run(func(ctx context.Context, tx *sql.Tx) error {
						require.NoError(t, read(ctx, tx))
						if calls++; calls == 1 {
							require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, key, debit))
						}
						if err := take(ctx, tx); err != nil {
							return err
						}
						return debit(ctx, tx)
					}))
					require.Equal(t, 2, calls)
					a.requireDebits(t, 2)
				})
			}
		}
	})
}

// Above READ COMMITTED on Postgres, every wait for the key ends in a serialization failure.
func TestDoLosesNoDebitAtAnyIsolation(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		const callers, rounds = 8, 4
		a := withTables(t, tg)
		lease := a.acquire(t, key)
		for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
			a.MustExec(t, "UPDATE wallet SET debits = 0")
			ctx := lease.Context()
			require.NoError(t, errors.Join(await.Together(callers, func(i int) (err error) {
				for range rounds {
					if i%2 == 0 {
						err = errors.Join(err, txlock.Do(ctx, a.Handle, key, debit, txlock.WithIsolation(level)))
					} else {
						err = errors.Join(err, fence.Do(ctx, a.Handle, debit, fence.WithIsolation(level)))
					}
				}
				return err
			})()...), level)
			a.requireDebits(t, callers*rounds)
		}
	})
}

func TestTxlockDoJoinsOurTransaction(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		eachHost(t, a, hosts, func(t *testing.T, run runner) {
			requireJoins(t, a, run, func(ctx context.Context, fn txFunc) error { return txlock.Do(ctx, a.Handle, key, fn) })
		})
	})
}

func TestAJoinedDoThatIsCancelledSaysSo(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		db := tg.ForQueries().Connect(t).Handle
		ctx, cancel := context.WithCancel(await.Bounded(t))
		defer cancel()
		err := txlock.Do(ctx, db, "outer", func(ctx context.Context, _ *sql.Tx) error {
			return txlock.Do(ctx, db, key, func(_ context.Context, tx *sql.Tx) error {
				cancel()
				await.Until(t, "the rollback", func() bool {
					_, err := tx.ExecContext(t.Context(), "SELECT 1")
					return errors.Is(err, sql.ErrTxDone)
				})
				return nil
			})
		})
		require.ErrorIs(t, err, context.Canceled)
	})
}

func TestFenceDoJoinsOurTransaction(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		eachHost(t, a, hosts, func(t *testing.T, run runner) {
			requireJoins(t, a, run, func(ctx context.Context, fn txFunc) error {
				return a.locker.Do(ctx, key, func(ctx context.Context) error { return fence.Do(ctx, a.Handle, fn) })
			})
		})
	})
}

func requireJoins(t *testing.T, a app, outer, inner runner) {
	body := func(ctx context.Context, tx *sql.Tx) error {
		if err := note(ctx, tx, "outer"); err != nil {
			return err
		}
		// A failed statement would abort the whole transaction on Postgres.
		err := inner(ctx, func(ctx context.Context, tx *sql.Tx) error {
			err := inner(ctx, func(ctx context.Context, tx *sql.Tx) error { return note(ctx, tx, "undone inside") })
			if err = errors.Join(err, note(ctx, tx, "undone")); err != nil {
				return err
			}
			_, err = tx.ExecContext(ctx, "INSERT INTO wallet VALUES (1, 0)")
			return errors.Join(err, errWork)
		})
		if !errors.Is(err, errWork) {
			return errors.Join(errors.New("the inner call hid its error"), err)
		}
		return inner(ctx, func(ctx context.Context, joined *sql.Tx) error {
			if joined != tx {
				return errors.New("the inner call began a transaction of its own")
			}
			return note(ctx, joined, "inner")
		})
	}
	require.NoError(t, outer(await.Bounded(t), body))
	a.requireNotes(t, "outer", "inner")

	errOuter := errors.New("the outer work failed")
	require.ErrorIs(t, outer(await.Bounded(t), func(ctx context.Context, tx *sql.Tx) error { return errors.Join(body(ctx, tx), errOuter) }), errOuter)
	a.requireNotes(t)
}

func TestJoiningNeedsNoSecondConnection(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		a.SetMaxOpenConns(1)
		eachHost(t, a, []host{txlockDo, doTx, txMiddleware}, func(t *testing.T, run runner) {
			require.NoError(t, run(await.Bounded(t), func(ctx context.Context, _ *sql.Tx) error { return txlock.Do(ctx, a.Handle, key, debit) }))
		})
		a.requireDebits(t, 3)
	})
}

func TestDoDoesNotJoinAnotherPool(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a, other := withTables(t, tg), newApp(t, tg)
		require.ErrorIs(t, txlock.Do(await.Bounded(t), a.Handle, "outer", func(ctx context.Context, _ *sql.Tx) error {
			require.NoError(t, txlock.Do(ctx, other.Handle, key, debit))
			return errWork
		}), errWork)
		a.requireDebits(t, 1)
	})
}
