package status

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

// launch starts a browser that can reach nothing but loopback.
func launch(t *testing.T) context.Context {
	names := []string{"chromium", "chromium-browser", "google-chrome"}
	i := slices.IndexFunc(names, func(name string) bool { _, err := exec.LookPath(name); return err == nil })
	if i < 0 {
		servers.Unavailable(t, "the status page in a browser: chromium is not on PATH")
	}
	opts := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(names[i]), chromedp.DisableGPU, chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	for _, flag := range []string{"disable-quic", "disable-background-networking", "disable-component-update", "disable-sync", "no-proxy-server"} {
		opts = append(opts, chromedp.Flag(flag, true))
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), opts...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	require.NoError(t, chromedp.Do(ctx, chromedp.Navigate("about:blank")))
	return ctx
}

// A tab is the browser's one tab, during one test.
type tab struct {
	*testing.T
	ctx context.Context
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	require.NoError(b, chromedp.Do(b.ctx, steps...))
}

// load takes steps that lead to another page, and returns its status.
func (b tab) load(steps ...chromedp.Action[chromedp.Void]) int {
	b.Helper()
	response, err := chromedp.RunResponse(b.ctx, steps...)
	require.NoError(b, err)
	return int(response.Status)
}

func (b tab) open(s *site, page string) int { return b.load(chromedp.Navigate(s.URL + "/" + page)) }

func (b tab) click(selector string) {
	b.Helper()
	require.Equal(b, http.StatusOK, b.load(chromedp.Click(chromedp.CSS(selector))), b.eval("document.body.innerText"))
}

func (b tab) eval(script string) string {
	b.Helper()
	got, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+script+")"))
	require.NoError(b, err)
	return got
}

func (b tab) says(want string) {
	b.Helper()
	require.Contains(b, b.eval("document.body.innerText"), want)
}

// refreshUntil refreshes as returning to the tab does, which spares the wait for the timer.
func (b tab) refreshUntil(condition string) {
	b.Helper()
	await.Until(b, condition, func() bool {
		return b.eval(`(document.dispatchEvent(new Event("visibilitychange")), `+condition+")") == "true"
	})
}

func (b tab) look(width int64, scheme string) {
	b.do(chromedp.EmulateViewport(width, 760))
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
	require.NoError(b, err)
}

// shoot saves a picture in the folder that SQLLOCK_SCREENSHOTS names, if any.
func (b tab) shoot(name string) {
	if dir := os.Getenv("SQLLOCK_SCREENSHOTS"); dir != "" {
		png, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		require.NoError(b, err)
		require.NoError(b, os.WriteFile(filepath.Join(dir, name+".png"), png, 0o600))
	}
}

func inView(selector string) string {
	return `(r => r.left >= 0 && r.right <= document.documentElement.clientWidth && r.top >= 0 && r.top < innerHeight)(document.querySelector("` + selector + `").getBoundingClientRect())`
}

// It is not parallel, so that the browser does not starve other tests' leases.
func TestBrowser(t *testing.T) {
	browser := launch(t)
	tg := target.New(t, sqlite)
	a, s := newApp(t, tg, "").stock(t), newSite(t, tg, dashboard.Write)
	long := strings.Repeat("W", 1024)
	a.hold(t, long)
	a.addJob(t, long, scheduler.Succeeded)
	newApp(t, tg, "shop").addJob(t, "restock")
	run := func(name string, test func(tab)) {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(browser, 2*await.Patience)
			defer cancel()
			b := tab{t, ctx}
			b.look(1280, "light")
			test(b)
		})
	}

	run("every screen fits a desktop and a phone, light and dark", func(b tab) {
		for i, page := range []string{"", "locks", "jobs", "job?name=report", "tasks", "requests", query("release", "key", long), query("settle", "id", a.idOf(b, hostile))} {
			require.Equal(b, http.StatusOK, b.open(s, page))
			var backgrounds []string
			for width, scheme := range map[int64]string{1280: "light", 360: "dark"} {
				b.look(width, scheme)
				b.shoot(fmt.Sprint(i, "-", scheme))
				require.Equal(b, "true", b.eval("document.documentElement.scrollWidth <= innerWidth"), "%.20s at %d", page, width)
				backgrounds = append(backgrounds, b.eval("getComputedStyle(document.body).backgroundColor"))
			}
			require.NotEqual(b, backgrounds[0], backgrounds[1])
			require.Equal(b, "undefined", b.eval("window.hacked"))
		}
	})
	run("the policy stops inline scripts", func(b tab) {
		b.open(s, "")
		require.Equal(b, "undefined", b.eval(`(document.body.append(Object.assign(document.createElement("script"), {text: "window.hacked = 1"})), window.hacked)`))
	})
	run("keyboard, search and namespaces", func(b tab) {
		b.open(s, "jobs")
		b.do(chromedp.KeyEvent(kb.Tab))
		require.Equal(b, "Skip to the content", b.eval("document.activeElement.innerText"))
		b.do(chromedp.KeyEvent(kb.Enter), chromedp.KeyEvent(kb.Tab+"rep"))
		b.load(chromedp.KeyEvent(kb.Enter))
		require.Equal(b, "?q=rep 1", b.eval(`location.search + " " + document.querySelectorAll("tbody tr").length`))
		b.do(chromedp.Click(chromedp.CSS(".namespaces summary")))
		b.shoot("namespaces")
		b.click(`.menu a[href*="shop"]`)
		b.says("restock")
		b.click(`.filters a[href*="paused"]`)
		require.Equal(b, "?ns=shop&show=paused", b.eval("location.search"))
	})
	run("a refresh keeps the reader's place", func(b tab) {
		a.hold(b, target.Numbered("row%02d", 30)...)
		b.open(s, "locks")
		b.do(chromedp.SendKeys(chromedp.CSS("[name=q]"), "half typed"), chromedp.Click(chromedp.CSS("tbody summary")), chromedp.Focus(chromedp.CSS(`a[href*="key=row20"]`)))
		place := `[Math.round(document.activeElement.getBoundingClientRect().top / 5), document.activeElement.href, document.querySelector("[name=q]").value, document.querySelector("tbody details").open]`
		before := b.eval(place)
		require.NotEqual(b, "0", b.eval("scrollY"))
		a.hold(b, "a newcomer")
		// This one waits for the page's own timer.
		await.Until(b, "the new lock appears", func() bool { return strings.Contains(b.eval("document.body.innerText"), "a newcomer") })
		require.Equal(b, before, b.eval(place))
		a.MustExec(b.T, "DELETE FROM sqllock_locks WHERE lock_key = ?", []byte("a newcomer"))
		b.refreshUntil(`!document.body.innerText.includes("a newcomer")`)
		require.Equal(b, before, b.eval(place))
		b.do(chromedp.Click(chromedp.CSS("#live")))
		require.Equal(b, "true", b.eval(`document.getElementById("live").ariaPressed`))
	})
	run("a phone with large text", func(b tab) {
		a.insert(b, jobColumns, 1, func(int) []any { return a.jobRow("tokyo", "CRON_TZ=Asia/Tokyo 30 8 * * MON-FRI", time.Now()) })
		b.look(320, "light")
		b.open(s, "jobs?q=tokyo")
		for _, word := range []string{"CRON_TZ=Asia/Tokyo", "MON-FRI"} {
			require.Equal(b, "1", b.eval(`(getSelection().empty(), find("`+word+`"), getSelection().getRangeAt(0).getClientRects().length)`), word)
		}
		b.do(chromedp.Click(chromedp.CSS(".namespaces summary")))
		require.Equal(b, "true", b.eval(inView(".menu")))
		b.shoot("menu")
		b.eval(`document.documentElement.style.fontSize = "200%"`)
		require.Equal(b, "true", b.eval(inView(".bar nav a:last-child")))
		b.open(s, "")
		require.Equal(b, "true", b.eval(`(document.documentElement.style.fontSize = "200%", document.documentElement.scrollWidth <= innerWidth)`))
		b.open(s, "tasks")
		b.click(`.filters a[href*="waiting"]`)
		require.Equal(b, "true", b.eval(inView("#states")+" && scrollY > 0"))
	})
	run("a selection stops no refresh", func(b tab) {
		b.open(s, "locks?q=selected")
		for key, selects := range map[string]string{"selected 1": `document.querySelector("[name=q]").select()`, "selected 2": `getSelection().selectAllChildren(document.querySelector("h1"))`} {
			b.eval(selects + `, document.getElementById("stale").hidden = false`)
			a.hold(b, key)
			b.refreshUntil(`document.body.innerText.includes("` + key + `") && document.getElementById("stale").hidden`)
		}
	})
	for _, pair := range []target.Pair{sqlite, {Strategy: "forupdate", Kind: servers.Postgres}, {Strategy: "advisory", Kind: servers.MySQL}} {
		run("each action twice on "+string(pair.Kind), func(b tab) { eachActionTwice(b, target.New(b, pair)) })
	}
	run("doctor", func(b tab) {
		b.open(s, "")
		b.click("#doctor button")
		b.says("a second session was kept out")
		b.shoot("doctor")
	})
	run("error, empty and stale states", func(b tab) {
		bare := target.Empty(b, sqlite)
		s := newSite(b, bare, dashboard.Read)
		b.look(1280, "dark")
		require.Equal(b, http.StatusServiceUnavailable, b.open(s, ""))
		b.says("sqllock migrate up")
		b.shoot("error")
		bare.Migrated(b)
		b.refreshUntil(`document.body.innerText.includes("Nothing needs attention")`)
		b.shoot("empty")
		for page, want := range map[string]string{"locks": "No lock is held", "jobs": "No jobs in", "tasks": "No tasks in", "requests": "No outcome is unknown"} {
			b.click(`nav a[href="./` + page + `"]`)
			b.says(want)
		}
		s.Close()
		b.refreshUntil(`document.body.innerText.includes("The server cannot be reached")`)
		b.shoot("stale")
	})
}
