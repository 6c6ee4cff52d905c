package status

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/tasks"
)

func TestScreensAndActions(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, s := newApp(t, tg, "").stock(t), newSite(t, tg, dashboard.Write)
		require.NoError(t, a.cron.Schedule(t.Context(), scheduler.Entry{Name: "healthy", Kind: "mail", Spec: yearly, Arg: secret}))
		overview := text(s.get(t, ""))
		for _, want := range []string{"2 Failed or missed jobs", "1 Overdue jobs", "2 Dead tasks", "1 Tasks in a backlog", "2 Unknown outcomes",
			"abandoned Due", "1 waiting, the oldest for 10m", "order 17", "export:ledger", "OK schema"} {
			require.Contains(t, overview, want)
		}
		require.NotContains(t, overview, "healthy")
		quoted := strconv.Quote(hostile)
		for page, want := range map[string][]string{
			"locks": {quoted, "export:ledger"}, "locks?q=+LEDG+": {"export:ledger"}, query("locks", "q", "\x00\xff"): {quoted},
			"jobs": {quoted, "abandoned", "healthy", "report"}, "jobs?q=ALTH+": {"healthy"}, "jobs?q=%25": nil, query("jobs", "q", "\x00\xff"): {quoted},
			"jobs?show=failed": {quoted, "report"}, "jobs?show=overdue": {"abandoned"}, "jobs?show=paused": nil, "jobs?show=failed&q=+REP": {"report"},
			"tasks?q=+PARTNER": {"partner:7"}, "tasks?q=products+": {"products"}, "tasks?q=products&kind=webhook": nil, query("tasks", "q", hostile): {quoted},
			"tasks": {quoted, "partner:7"}, "tasks?state=waiting": {"products"}, "requests": {quoted, "order 17"}, "requests?q=+R+17": {"order 17"},
		} {
			require.ElementsMatch(t, want, s.walk(t, page), page)
		}
		for _, page := range append(screens, query("job", "name", hostile), "job?name=healthy", query("release", "key", hostile), query("settle", "id", a.idOf(t, hostile))) {
			body := s.get(t, page)
			for _, never := range []string{secret, "<script>", "<img src=x", "\x00", "\xff", "\u202e", "ZgotmplZ"} {
				require.NotContains(t, body, never, page)
			}
		}

		act := func(code int, form, name string, pairs ...string) {
			t.Helper()
			r := s.confirm(t, query(name, pairs...), form)
			require.Equal(t, code, r.code, text(r.body))
			require.Contains(t, s.log.String(), "action="+name)
		}
		act(http.StatusSeeOther, "", "pause", "name", hostile)
		require.Equal(t, []string{quoted}, s.walk(t, "jobs?show=paused"))
		act(http.StatusSeeOther, "", "resume", "name", hostile)
		require.False(t, a.job(t, hostile).Paused)
		act(http.StatusSeeOther, "", "run", "name", hostile)
		act(http.StatusSeeOther, "", "rerun", "name", hostile, "tick", "2020-01-01T00:00:00Z")
		require.Len(t, a.job(t, hostile).Open, 2)
		require.Equal(t, http.StatusNotFound, s.post(t, "pause?name=absent", "seen=x").code)
		act(http.StatusSeeOther, "", "retry", "kind", "webhook", "key", hostile)
		require.Equal(t, []string{hostile}, a.tasks(t, tasks.Waiting))
		act(http.StatusSeeOther, "", "discard", "kind", "webhook", "key", "partner:7")
		require.Empty(t, a.tasks(t, tasks.Dead))
		act(http.StatusSeeOther, "result="+secret, "settle", "id", a.idOf(t, "order 17"))
		act(http.StatusSeeOther, "", "forget", "id", a.idOf(t, hostile))
		for label, want := range map[string]string{"order 17": secret, hostile: "afresh"} {
			got, err := a.request(t, label, nil)
			require.NoError(t, err)
			require.Equal(t, want, got)
		}
		require.Equal(t, http.StatusConflict, s.post(t, "release?key=absent", "seen=x").code)
		require.NotContains(t, s.get(t, "requests")+s.log.String(), secret)
		require.NotContains(t, s.log.String(), "\r")
	})
}

func TestLocksOfEveryStrategy(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		s := newSite(t, tg, dashboard.Write)
		locker := func() *lock.Locker {
			return tg.Connect(t).Locker(t, lock.WithNamespace("shop"), lock.WithTTL(6*time.Second))
		}
		first, second := locker(), locker()
		lost := await.Go(func() error {
			return first.Do(t.Context(), hostile, func(ctx context.Context) error { <-ctx.Done(); return context.Cause(ctx) })
		})
		for _, l := range []*lock.Locker{first, second} {
			for key, opt := range map[string]lock.Option{"readers": lock.Shared(), "permits": lock.WithPermits(2)} {
				_, err := l.Acquire(context.Background(), key, opt)
				require.NoError(t, err)
			}
		}
		found := func() []admin.Lock {
			locks, _, err := admin.Find(t.Context(), s.pool.Handle, admin.Query{Namespace: "shop"})
			require.NoError(t, err)
			return locks
		}
		await.Until(t, "every holder is listed", func() bool { return len(found()) == 5 })
		finish := make(chan struct{})
		waited := await.Go(func() error {
			return second.Do(t.Context(), hostile, func(ctx context.Context) error {
				select {
				case <-finish:
				case <-ctx.Done():
				}
				return context.Cause(ctx)
			})
		})
		await.Until(t, "the waiter is counted", func() bool { return found()[0].Waiters == 1 })
		page := text(s.get(t, "locks?ns=shop"))
		for _, mode := range []string{"exclusive ", "shared ", "permit "} {
			require.Contains(t, page, mode+tg.Strategy)
		}

		release := query("release", "ns", "shop", "key", hostile)
		if tg.Strategy == "advisory" {
			require.Equal(t, http.StatusConflict, s.confirm(t, release, "").code)
		}
		shown := formOf(s.get(t, release)) + "&force=on"
		require.Equal(t, http.StatusSeeOther, s.post(t, release, shown).code)
		require.ErrorIs(t, await.Value(t, lost), lock.ErrLost)
		await.Until(t, "the waiter is listed as the holder", func() bool {
			now := formOf(s.get(t, release))
			return now != "" && !strings.HasPrefix(shown, now)
		})
		again := s.post(t, release, shown)
		require.Equal(t, http.StatusConflict, again.code)
		require.Regexp(t, "has changed since it was shown.*holder .*"+tg.Strategy, text(again.body))
		close(finish)
		require.NoError(t, await.Value(t, waited))
	})
}

func TestPagesReachEveryRowOnce(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, s := newApp(t, tg, "shop"), newSite(t, tg, dashboard.Read)
		names, now := target.Numbered("k%03d", 120), time.Now().Truncate(time.Second)
		a.insert(t, lockColumns, 120, func(i int) []any { return a.lockRow(keys.Encode("shop", names[i]), time.Duration(i)*time.Minute) })
		// More waiters than a page has rows, all older than any holder.
		a.insert(t, lockColumns, 300, func(i int) []any {
			return a.lockRow(keys.Child(keys.Encode("shop", "k049"), keys.Ticket, fmt.Sprint("k11", i)), 24*time.Hour)
		})
		others := []string{"shop", "shop\x00:plain", keys.Encode("locks only", "k000"), keys.Encode("shop", "sqllock:own")}
		others[1] = keys.Encode("", others[1])
		a.insert(t, lockColumns, len(others), func(i int) []any { return a.lockRow(others[i], 48*time.Hour) })
		a.insert(t, jobColumns, 120, func(i int) []any { return a.jobRow(names[i], yearly, now) })
		a.insert(t, runColumns, 120, func(i int) []any { return a.runRow(names[i], now.Add(time.Duration(-i)*time.Minute), scheduler.Failed) })
		a.insert(t, taskColumns, 120, func(i int) []any {
			return a.taskRow("webhook", names[i], tasks.Dead, now.Add(time.Duration(i-200)*time.Second))
		})
		a.insert(t, taskColumns, 1001, func(i int) []any { return a.taskRow("many", fmt.Sprint(i), tasks.Waiting, now.Add(-time.Hour)) })
		for _, namespace := range []string{"requests only", "shop", ""} {
			newApp(t, tg, namespace).lose(t, "order 17")
		}
		newApp(t, tg, "jobs only").addJob(t, "k000", slices.Repeat([]scheduler.Outcome{scheduler.Succeeded}, 120)...)

		for _, page := range []string{"locks?ns=shop&q=k0", "jobs?ns=shop&q=k0"} {
			require.Equal(t, names[:100], s.walk(t, page), page)
		}
		for _, page := range []string{"jobs?ns=shop", "jobs?ns=shop&show=failed", "tasks?ns=shop&kind=webhook"} {
			require.Equal(t, names, s.walk(t, page), page)
		}
		require.Equal(t, append(names, "sqllock:own"), s.walk(t, "locks?ns=shop&q=web-1"))
		require.Equal(t, names[110:], s.walk(t, "locks?ns=shop&q=k11"))
		require.Len(t, s.walk(t, "locks"), 120+len(others))
		require.Empty(t, s.walk(t, "jobs?ns=shop&q=shop"))
		require.Empty(t, s.walk(t, "jobs"))
		require.Len(t, slices.Compact(s.walk(t, "job?ns=jobs+only&name=k000")), 120)
		require.Equal(t, 12, strings.Count(s.get(t, "jobs?ns=jobs+only"), `title="Succeeded`))
		require.Contains(t, text(s.get(t, "locks?ns=shop&q=k049")), " 300 ")
		require.Contains(t, text(s.get(t, "?ns=shop")), "50+ Failed or missed jobs ✓ 0 Overdue jobs ✕ 120 Dead tasks ! 1,000+ Tasks in a backlog")

		longest, err := admin.LongestHeld(t.Context(), a.Handle, "shop", 2)
		require.NoError(t, err)
		require.Len(t, longest, 2)
		require.Equal(t, []string{"k119", "k118"}, []string{longest[0].Key, longest[1].Key})
		namespaces, err := admin.Namespaces(t.Context(), a.Handle, 10)
		require.NoError(t, err)
		require.Equal(t, []string{"jobs only", "locks only", "requests only", "shop"}, namespaces)
	})
}
