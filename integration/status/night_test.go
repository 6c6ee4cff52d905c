package status

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/tasks"
)

func TestAnOldConfirmationSparesALaterAttempt(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, s := newApp(t, tg, ""), newSite(t, tg, dashboard.Write)
		a.lose(t, "order 17")
		require.Regexp(t, `order 17 \w+ timed out \? Unknown .* in 29d 23h`, text(s.get(t, "requests")))
		forget, settle := query("forget", "id", a.idOf(t, "order 17")), query("settle", "id", a.idOf(t, "order 17"))
		old := formOf(s.get(t, forget))
		previewed := formOf(s.post(t, settle, old+"&result=paid").body) + "&result=paid"
		require.Equal(t, http.StatusSeeOther, s.post(t, forget, old).code)
		a.lose(t, "order 17")
		for _, r := range []reply{s.post(t, forget, old), s.post(t, settle, previewed), s.post(t, settle, old+"&result=paid")} {
			require.Equal(t, http.StatusConflict, r.code)
			require.Regexp(t, "has changed since it was shown.* label order 17", text(r.body))
		}
		_, err := a.request(t, "order 17", nil)
		require.ErrorIs(t, err, idempotency.ErrUnknownOutcome)

		dead := func(key string, at time.Time) {
			a.insert(t, taskColumns, 1, func(int) []any { return a.taskRow("webhook", key, tasks.Dead, at) })
		}
		dead("a", time.Now().Add(-time.Hour))
		old, all := formOf(s.get(t, "discard?kind=webhook&key=a")), formOf(s.get(t, "discard-all?kind=webhook"))
		a.MustExec(t, "DELETE FROM sqllock_tasks")
		dead("a", time.Now().Add(time.Second))
		require.Equal(t, http.StatusConflict, s.post(t, "discard?kind=webhook&key=a", old).code)
		require.Equal(t, http.StatusConflict, s.post(t, "discard-all?kind=webhook", all).code)
		require.Equal(t, []string{"a"}, a.tasks(t, tasks.Dead))

		a.addJob(t, "report")
		for pause, resume := range map[string]string{"pause?name=report": "resume?name=report", "pause-kind?kind=webhook": "resume-kind?kind=webhook"} {
			require.Equal(t, http.StatusSeeOther, s.confirm(t, pause, "").code)
			old := formOf(s.get(t, resume))
			require.Equal(t, http.StatusSeeOther, s.post(t, resume, old).code)
			require.Equal(t, http.StatusSeeOther, s.confirm(t, pause, "").code)
			require.Equal(t, http.StatusConflict, s.post(t, resume, old).code)
		}
	})
}

func TestARunThatWasAskedForIsNotAskedForAgain(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, s := newApp(t, tg, ""), newSite(t, tg, dashboard.Write)
		require.NoError(t, a.cron.Add("report", yearly, func(context.Context, scheduler.Run) error { return nil }))
		require.NoError(t, a.cron.Pause(t.Context(), "report"))
		require.Contains(t, text(s.get(t, "run?name=report")), "No live instance")
		background(t, a.cron.Run)
		for i, page := range []string{"run?name=report", "rerun?name=report&tick=2020-01-01T00:00:00Z"} {
			shown := formOf(s.get(t, page))
			require.Equal(t, http.StatusSeeOther, s.post(t, page, shown).code)
			await.Until(t, "it has run", func() bool { return len(a.job(t, "report").Open) == 0 })
			require.Equal(t, http.StatusConflict, s.post(t, page, shown).code)
			require.Len(t, s.walk(t, "job?name=report"), i+1)
		}
		require.NotContains(t, text(s.get(t, "run?name=report")), "No live instance")
	})
}

// background runs a loop until the test ends, or stop is called.
func background(t *testing.T, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	ended := await.Go(func() error { return run(ctx) })
	stop = sync.OnceFunc(func() { cancel(); require.NoError(t, await.Value(t, ended)) })
	t.Cleanup(stop)
	return stop
}

func TestThePageSaysWhoCanServe(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, s := newApp(t, tg, "shop"), newSite(t, tg, dashboard.Read)
		require.NoError(t, a.cron.Handle("digest", func(context.Context, scheduler.Run) error { return nil }))
		require.NoError(t, a.queue.Handle("mail", func(context.Context, tasks.Task) error { return nil }))
		for _, kind := range []string{"digest", "mail"} {
			require.NoError(t, a.cron.Schedule(t.Context(), scheduler.Entry{Name: kind, Kind: kind, Spec: yearly}))
			require.NoError(t, a.queue.Enqueue(t.Context(), tasks.Request{Kind: kind}, tasks.After(time.Hour)))
		}
		unserved := func(want int) {
			await.Until(t, fmt.Sprint(want, " of each have no instance"), func() bool {
				return strings.Count(s.get(t, "jobs?ns=shop"), "No live instance") == want && strings.Count(s.get(t, "tasks?ns=shop"), "No live instance") == want
			})
		}
		unserved(2)
		stopJobs, stopTasks := background(t, a.cron.Run), background(t, a.queue.Run)
		unserved(1)
		stopJobs()
		stopTasks()
		unserved(2)
	})
}

func TestMain(m *testing.M) {
	proc.Register("worker", workForever)
	proc.Dispatch()
	os.Exit(m.Run())
}

func workForever(args []string) error {
	db, err := dburl.Open(args[0])
	if err != nil {
		return err
	}
	ctx := context.Background()
	client, err := sqllock.Open(ctx, db.Handle, sqllock.WithStrategy(dburl.Strategy(args[1])), sqllock.WithTTL(3*time.Second))
	if err != nil {
		return err
	}
	wait := func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }
	job, err := client.Cron.Wrap("export", "@hourly", func(ctx context.Context, _ scheduler.Run) error { return wait(ctx) })
	if err != nil {
		return err
	}
	go func() { _ = job.RunTick(ctx, time.Now().Truncate(time.Hour)) }()
	return errors.Join(
		client.Tasks.Handle("mail", func(ctx context.Context, _ tasks.Task) error { return wait(ctx) }),
		client.Tasks.Enqueue(ctx, tasks.Request{Kind: "mail", Key: "receipt"}),
		client.Run(ctx))
}

func TestWorkWhoseOnlyInstanceWasKilled(t *testing.T) {
	sessions := []target.Pair{{Strategy: "forupdate", Kind: servers.Postgres}, {Strategy: "advisory", Kind: servers.MySQL}}
	target.Each(t, append(target.Databases(), sessions...), func(t *testing.T, tg target.Target) {
		s := newSite(t, tg, dashboard.Read)
		worker := proc.Start(t, "worker", tg.URL(), tg.Strategy)
		await.Until(t, "both have been running for a while", func() bool {
			job := text(send(t, http.MethodGet, s.URL+"/job?name=export", "").body)
			require.NotContains(t, job, "Instance gone")
			return regexp.MustCompile(` ([3-9](\.\d)?|\d\d)s so far`).MatchString(job) && strings.Contains(text(s.get(t, "tasks?state=running")), "receipt mail ▸ Running")
		})
		if tg.Strategy != "uniquekey" {
			return // the note of a session lock lasts for 30 s
		}
		worker.Kill()
		await.Until(t, "the overview says so", func() bool {
			return strings.Contains(text(s.get(t, "")), "1 Jobs whose instance is gone") && strings.Contains(text(s.get(t, "")), "1 Tasks whose instance is gone")
		})
		require.NotContains(t, text(s.get(t, "")), "Nothing needs attention")
		require.Contains(t, text(s.get(t, "jobs?show=running")), "export ! Instance gone")
		require.Contains(t, text(s.get(t, "tasks?q=receipt")), "receipt mail ! Instance gone")
	})
}

func TestNoFalseAllClear(t *testing.T) {
	t.Parallel()
	tg := target.New(t, sqlite)
	a, s := newApp(t, tg, "").stock(t), newSite(t, tg, dashboard.Read)
	for page, first := range map[string]string{
		"locks?from=zz": "./locks", "jobs?from=zz": "./jobs", "jobs?show=failed&from=50": "./jobs?show=failed", "requests?from=50": "./requests",
		"tasks?kind=webhook&from=50": "./tasks?kind=webhook", "tasks?kinds=50": "./tasks", "job?name=report&from=2000-01-01T00:00:00Z": "./job?name=report",
	} {
		require.Equal(t, first, send(t, http.MethodGet, s.URL+"/"+page, "").header.Get("Location"))
	}

	a.addJob(t, "slow", append([]scheduler.Outcome{scheduler.Failed}, slices.Repeat([]scheduler.Outcome{scheduler.Skipped}, 20)...)...)
	require.Contains(t, text(s.get(t, "jobs")), "slow ✕ Failed")
	a.hold(t, "lock")
	a.addJob(t, "busy", scheduler.Failed, scheduler.Running)
	a.MustExec(t, "UPDATE sqllock_runs SET expire_time = ? WHERE outcome = 'running'", int64(math.MaxInt64))
	require.NoError(t, a.cron.Pause(t.Context(), "busy"))
	require.Contains(t, text(s.get(t, "jobs")), "busy ▸ Running ‖ Paused and before that ✕ Failed")

	require.NoError(t, a.cron.RunNow(t.Context(), "healthy"))
	a.MustExec(t, "UPDATE sqllock_runs SET start_time = start_time - 120000000 WHERE outcome = 'pending'")
	require.Contains(t, text(s.get(t, "")), "healthy A run has been asked for. No live instance")

	require.Regexp(t, "Is it spelled right.* Nothing is stored in the namespace shop", text(s.get(t, "?ns=shop")))
	newApp(t, tg, "shop").addJob(t, "restock")
	require.Contains(t, text(s.get(t, "?ns=shop")), "Nothing needs attention")
}

func TestAnOperatorFindsTheCause(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, s := newApp(t, tg, ""), newSite(t, tg, dashboard.Read)
		a.insert(t, jobColumns, 1, func(int) []any { return a.jobRow("Überweisung", "CRON_TZ=Asia/Tokyo 30 8 * * 1", time.Now()) })
		require.Regexp(t, `Mon \d+-\d+-\d+ 08:30:00 JST`, text(s.get(t, "jobs?q=%C3%BCber")))
		a.addJob(t, "pair", scheduler.Succeeded, scheduler.Succeeded)
		a.MustExec(t, "UPDATE sqllock_runs SET end_time = start_time + CASE WHEN tick < ? THEN 77000 ELSE 31000 END", time.Now().Add(-90*time.Minute).UnixMicro())
		require.Contains(t, text(s.get(t, "job?name=pair")), "median 54ms")

		a.insert(t, taskColumns, 1100, func(i int) []any {
			return a.taskRow("webhook", fmt.Sprint("Order ", i), tasks.Dead, time.Now().Add(time.Duration(i-2000)*time.Second))
		})
		require.NoError(t, a.queue.Enqueue(t.Context(), tasks.Request{Kind: "outbox", Key: "order 1099"}, tasks.Ordered()))
		require.Equal(t, []string{"Order 1"}, s.walk(t, "tasks?q=Order+1"))
		require.Equal(t, []string{"order 1099", "Order 1099"}, s.walk(t, "tasks?q=+ORDER+1099"))
		require.Contains(t, text(s.get(t, "tasks?q=order")), "The search stopped early")

		a.hold(t, "order:1", "order:12")
		require.Contains(t, s.get(t, ""), `href="./locks?key=order%3A1"`)
		require.Equal(t, []string{"order:1"}, s.walk(t, "locks?key=order:1"))
		_, err := a.guard.Do(t.Context(), idempotency.Request{Key: "k", Label: "Charge 9"}, func(context.Context) ([]byte, error) {
			require.Regexp(t, `Charge 9 \w+ ▸ Running`, text(s.get(t, "requests?q=charge")))
			return nil, nil
		})
		require.NoError(t, err)
	})
}
