package cron

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	robfig "github.com/robfig/cron/v3"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb/pgdb"
)

// Four hosts in four zones: each library with our reading of the spec, and with its own.
func TestWrappedInRobfigAndGocron(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		runs := make(chan scheduler.Run, 1000)
		hour := time.Now().UTC().Hour()
		spec := fmt.Sprintf("* * %d,%d * * *", hour, (hour+1)%24)
		wrap := func(name string) *scheduler.Wrapped {
			w, err := newInstance(t, tg).Wrap(name, spec, func(_ context.Context, run scheduler.Run) error { runs <- run; return nil })
			require.NoError(t, err)
			return w
		}
		var stops []func()
		for i, ours := range []bool{true, false} {
			zone := time.FixedZone("far", (5+i*4)*3600)
			c := robfig.New(robfig.WithSeconds(), robfig.WithLocation(zone))
			g, err := gocron.NewScheduler(gocron.WithLocation(zone))
			require.NoError(t, err)
			// A job that all four share, and one for each alone, to show that it fires.
			for _, name := range []string{"shared", fmt.Sprint("robfig ", i)} {
				if w := wrap(name); ours {
					c.Schedule(w, w)
				} else {
					_, err = c.AddJob(w.Spec(), w)
					require.NoError(t, err)
				}
			}
			for _, name := range []string{"shared", fmt.Sprint("gocron ", i)} {
				w := wrap(name)
				var opts []gocron.JobOption
				if ours {
					opts = append(opts, gocron.WithCronImplementation(w))
				}
				_, err = g.NewJob(gocron.CronJob(w.Spec(), true), gocron.NewTask(w.RunContext), opts...)
				require.NoError(t, err)
			}
			c.Start()
			g.Start()
			stops = append(stops, func() { <-c.Stop().Done(); _ = g.Shutdown() })
		}
		in := newInstance(t, tg)
		for _, stop := range stops {
			t.Cleanup(stop)
		}

		for _, name := range []string{"shared", "robfig 0", "robfig 1", "gocron 0", "gocron 1"} {
			requireAccounted(t, in.await(name, 3, scheduler.Succeeded), time.Second)
		}
		seen := map[scheduler.Run]bool{}
		for len(runs) > 0 {
			run := <-runs
			require.False(t, seen[run], "twice: %+v", run)
			seen[run] = true
		}
	})
}

func TestWrappedWaitsForTheDatabase(t *testing.T) {
	tg := onPostgres(t)
	offset := shiftClock(t, tg, time.Now().Add(-2*time.Second)) // the host is ahead
	attempts := 0
	w, err := newInstance(t, tg).Wrap("j", everySecond, func(_ context.Context, run scheduler.Run) error {
		if attempts++; run.Tick.After(time.Now().Add(offset)) {
			return errors.New("early")
		}
		return errors.New("on time")
	}, scheduler.WithRetries(1, 10*time.Millisecond))
	require.NoError(t, err)
	require.EqualError(t, w.RunContext(t.Context()), "on time")
	require.Equal(t, 2, attempts)
}

// The first attempt loses its lock between its write and its commit.
func TestOwnTransactions(t *testing.T) {
	tg := onPostgres(t)
	in := newInstance(t, tg)
	in.MustExec(t, "CREATE TABLE effects (job TEXT, attempt BIGINT)")
	pool, err := pgxpool.New(t.Context(), tg.URL())
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	orm, err := gorm.Open(postgres.New(postgres.Config{Conn: in.DB}))
	require.NoError(t, err)

	const insert = "INSERT INTO effects VALUES ($1, $2)"
	crashOnce := func(ctx context.Context, run scheduler.Run) error {
		if run.Attempt > 1 {
			return nil
		}
		_, err := in.ExecContext(ctx, "DELETE FROM sqllock_locks WHERE lock_key = $1", []byte("sqllock:job:"+run.Job))
		<-ctx.Done()
		return errors.Join(err, ctx.Err())
	}
	jobs := map[string]func(context.Context, scheduler.Run) error{
		"pgx": func(ctx context.Context, run scheduler.Run) error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				if err := scheduler.Complete(ctx, pgdb.Tx(tx)); err != nil {
					return err
				}
				_, err := tx.Exec(ctx, insert, run.Job, run.Attempt)
				return errors.Join(err, crashOnce(ctx, run))
			})
		},
		"gorm": func(ctx context.Context, run scheduler.Run) error {
			return orm.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
				if err := scheduler.Complete(ctx, tx.Statement.ConnPool.(*sql.Tx)); err != nil {
					return err
				}
				return errors.Join(tx.Exec(insert, run.Job, run.Attempt).Error, crashOnce(ctx, run))
			})
		},
		"sqlx": func(ctx context.Context, run scheduler.Run) error {
			tx, err := sqlx.NewDb(in.DB, "pgx").BeginTxx(ctx, nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			if err := scheduler.Complete(ctx, tx); err != nil {
				return err
			}
			_, err = tx.ExecContext(ctx, insert, run.Job, run.Attempt)
			if err = errors.Join(err, crashOnce(ctx, run)); err != nil {
				return err
			}
			return tx.Commit()
		},
	}
	for name, fn := range jobs {
		require.NoError(t, in.Add(name, rarely, fn, scheduler.Transactional()))
		require.NoError(t, in.RunNow(t.Context(), name))
	}
	in.start()
	for name := range jobs {
		require.Equal(t, []scheduler.Outcome{scheduler.Crashed, scheduler.Succeeded}, outcomes(in.await(name, 1, scheduler.Succeeded)))
		require.EqualValues(t, 2, in.Int(t, "SELECT sum(attempt) FROM effects WHERE job = ?", name))
	}
}

func TestGocronShutdownGivesTheGracePeriod(t *testing.T) {
	t.Parallel()
	for want, grace := range map[scheduler.Outcome]time.Duration{scheduler.Succeeded: patience, scheduler.Crashed: 100 * time.Millisecond} {
		t.Run(string(want), func(t *testing.T) {
			target.EachDatabase(t, func(t *testing.T, tg target.Target) {
				in := newInstance(t, tg, scheduler.WithGrace(grace))
				type callKey struct{}
				started, returned := make(chan struct{}), make(chan error, 1)
				w, err := in.Wrap("j", everySecond, func(ctx context.Context, _ scheduler.Run) error {
					close(started)
					<-ctx.Value(callKey{}).(context.Context).Done()
					work := time.After(200 * time.Millisecond)
					if want == scheduler.Crashed {
						work = nil // it outlasts any grace
					}
					select {
					case <-work:
					case <-ctx.Done():
					}
					return ctx.Err()
				})
				require.NoError(t, err)
				g, err := gocron.NewScheduler(gocron.WithStopTimeout(2 * patience))
				require.NoError(t, err)
				_, err = g.NewJob(gocron.CronJob(w.Spec(), true), gocron.NewTask(func(ctx context.Context) {
					returned <- w.RunContext(context.WithValue(ctx, callKey{}, ctx))
				}), gocron.WithCronImplementation(w), gocron.WithSingletonMode(gocron.LimitModeReschedule))
				require.NoError(t, err)
				g.Start()
				await.Value(t, started)
				require.NoError(t, g.Shutdown())

				require.Equal(t, want, in.history("j")[0].Outcome)
				err = await.Value(t, returned)
				require.Equal(t, want == scheduler.Succeeded, err == nil, "RunContext returned %v", err)
			})
		})
	}
}

func TestAWrappedJobWaitsForAPlaceAmongTransactions(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.SetMaxOpenConns(2) // which leaves jobs one place
		spec, tick := daily(10 * time.Minute)
		call := func(ctx context.Context, name string, first func()) <-chan error {
			job, err := in.Wrap(name, spec, func(ctx context.Context, _ scheduler.Run) error {
				first()
				tx, err := in.BeginTx(ctx, nil)
				if err != nil {
					return err
				}
				return errors.Join(scheduler.Complete(ctx, tx), tx.Commit())
			}, scheduler.Transactional())
			require.NoError(t, err)
			return await.Go(func() error { return job.RunTick(ctx, tick) })
		}
		placed, leave := make(chan struct{}), make(chan struct{})
		occupant := call(t.Context(), "occupant", func() { close(placed); <-leave })
		await.Value(t, placed)

		ctx, stop := context.WithCancel(t.Context())
		stopped := call(ctx, "stopped", func() { t.Error("it ran without a place") })
		in.await("stopped", 1, scheduler.Running)
		stop()
		require.ErrorIs(t, await.Value(t, stopped), context.Canceled)
		require.Equal(t, []scheduler.Outcome{scheduler.Pending}, outcomes(in.history("stopped")))

		patient := call(t.Context(), "patient", func() {})
		claimed := in.await("patient", 1, scheduler.Running)[0].Start
		await.Until(t, "it has given its claim back", func() bool { return in.history("patient")[0].Start.After(claimed) })
		close(leave)
		require.NoError(t, errors.Join(await.Value(t, occupant), await.Value(t, patient)))
		require.Equal(t, []scheduler.Outcome{scheduler.Succeeded}, outcomes(in.history("patient")))
	})
}
