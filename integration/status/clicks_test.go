package status

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/tasks"
)

// doubleClick has its second click land where the pointer is, on the page that the first has led to.
// It returns the element that had the focus there.
func (b tab) doubleClick(selector string) (focused string) {
	b.Helper()
	var x, y float64
	_, err := fmt.Sscan(b.eval(`(e => (e.scrollIntoView({block: "center"}), (r => r.x + r.width / 2 + " " + (r.y + r.height / 2))(e.getBoundingClientRect())))(document.querySelector('`+selector+`'))`), &x, &y)
	require.NoError(b, err)
	require.Equal(b, http.StatusOK, b.load(chromedp.MouseClickXY(x, y)), b.eval("document.body.innerText"))
	focused = b.eval("document.activeElement.id")
	b.do(chromedp.MouseClickXY(x, y, chromedp.ClickCount(2)))
	return focused
}

// act confirms the open page with a double click, and then sends its form once more, as a second tab would.
func (b tab) act(s *site, notice string, again int) {
	b.Helper()
	page := strings.TrimPrefix(b.eval(`document.querySelector(".dialog").action`), s.URL+"/")
	form := b.eval(`new URLSearchParams(new FormData(document.querySelector(".dialog"), document.getElementById("confirm")))`)
	require.Regexp(b, `^(r[0-9a-f]{16}|list|controls)$`, b.doubleClick("#confirm"), "the focus is where the action began")
	b.says(notice)
	require.Equal(b, again, s.post(b, page, form).code)
}

func eachActionTwice(b tab, tg target.Target) {
	a, s := newApp(b, tg, ""), newSite(b, tg, dashboard.Write)
	open := func(page, link string) {
		b.Helper()
		b.open(s, page)
		b.doubleClick(link)
	}

	locker := tg.Connect(b).Locker(b, lock.WithTTL(time.Minute))
	_, err := locker.Acquire(context.Background(), hostile)
	require.NoError(b, err)
	await.Until(b, "the lock is listed", func() bool { return len(s.walk(b, "locks?q=script")) == 1 })
	open("locks?q=script", "tbody .button")
	b.click(".dialog a.button") // Cancel
	b.doubleClick("tbody .button")
	b.eval(`document.querySelector("[name=force]")?.click()`)
	b.act(s, "was taken from its holders", http.StatusConflict)
	require.Equal(b, "?q=script", b.eval("location.search"))

	a.addJob(b, hostile, scheduler.Crashed)
	a.insert(b, runColumns, 1, func(int) []any {
		row := a.runRow(hostile, time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC), scheduler.Missed)
		const lastTick = 3
		row[lastTick] = time.Date(2023, 1, 1, 0, 0, 0, 0, time.UTC).UnixMicro()
		return row
	})
	job := query("job", "name", hostile)
	open(job, "#pause")
	b.act(s, "was paused", http.StatusSeeOther)
	require.True(b, a.job(b, hostile).Paused)
	open(job, "#resume")
	b.act(s, "was resumed", http.StatusSeeOther)
	require.False(b, a.job(b, hostile).Paused)
	open(job, "#run")
	b.act(s, "a run of", http.StatusConflict)
	open(job, `a[href^="./rerun?"]`)
	b.act(s, "a rerun of", http.StatusConflict)
	open(job, `a[href^="./rerun-missed"]`)
	b.eval(`document.querySelector("[name=first]").selectedIndex = 3`)
	b.act(s, "for 1 of its ticks", http.StatusConflict)
	open(job, `a[href^="./rerun-missed"]`)
	b.act(s, "for 3 of its ticks", http.StatusConflict)
	require.Len(b, a.job(b, hostile).Open, 6)

	names := []string{hostile, "b", "c", "d"}
	a.insert(b, taskColumns, 4, func(i int) []any {
		return a.taskRow("webhook", names[i], tasks.Dead, time.Now().Add(time.Duration(i-9)*time.Minute))
	})
	open("tasks", `a[href^="./retry?"]`)
	b.act(s, "of kind “webhook” was retried", http.StatusConflict)
	require.Equal(b, names[:1], a.tasks(b, tasks.Waiting))
	open("tasks", `a[href^="./discard?"]`)
	b.act(s, "the task “b”", http.StatusConflict)
	require.Equal(b, names[2:], a.tasks(b, tasks.Dead))
	open("tasks", `a[href^="./retry-all"]`)
	b.act(s, "2 of the dead tasks", http.StatusConflict)
	a.insert(b, taskColumns, 1, func(int) []any { return a.taskRow("webhook", "e", tasks.Dead, time.Now().Add(-time.Minute)) })
	open("tasks", `a[href^="./discard-all"]`)
	b.act(s, "1 of the dead tasks", http.StatusConflict)
	b.says("No dead tasks")
	require.Len(b, a.tasks(b, tasks.Waiting), 3)
	open("tasks", `a[href^="./pause-kind"]`)
	b.act(s, "was paused", http.StatusSeeOther)
	open("tasks", `a[href^="./resume-kind"]`)
	b.act(s, "was resumed", http.StatusSeeOther)

	a.lose(b, "order 17")
	a.lose(b, hostile)
	open("requests?q=order", `a[href^="./settle"]`)
	b.do(chromedp.SendKeys(chromedp.CSS("textarea"), "HTTP/1.1 402"+kb.Enter+"no funds"))
	require.Equal(b, http.StatusBadRequest, b.load(chromedp.Click(chromedp.CSS("#confirm"))))
	b.says("a blank line must come before the body")
	b.eval(`(e => e.value = e.value.replace("\n", "\n\n"))(document.querySelector("textarea"))`)
	b.doubleClick("#confirm")
	b.says("402 Payment Required\n\nno funds")
	b.shoot("settle")
	a.idOf(b, "order 17") // which is still unsettled
	b.act(s, "the request “order 17” was settled", http.StatusConflict)
	open("requests", `a[href^="./forget"]`)
	b.act(s, "was forgotten", http.StatusConflict)
	b.says("No outcome is unknown")
	for label, want := range map[string]string{"order 17": "HTTP/1.1 402\n\nno funds", hostile: "afresh"} {
		got, err := a.request(b, label, nil)
		require.NoError(b, err)
		require.Equal(b, want, got)
	}
}
