// Package status tests the status page: in a browser, over plain HTTP, and as a command.
package status

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"html"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
)

const (
	// hostile has markup, a URL's punctuation, line ends, a NUL, a byte that is not UTF-8 and a reversing mark.
	hostile = `"><script>window.hacked=1</script><img src=x>&a=b#/../` + "\r\n\x00\xff\u202e"
	secret  = "never-shown"
	yearly  = "0 0 1 1 *"
)

var (
	sqlite  = target.Pair{Strategy: "uniquekey", Kind: target.SQLite}
	screens = []string{"", "locks", "jobs", "jobs?show=failed", "jobs?show=overdue", "job?name=report", "tasks", "tasks?state=waiting", "requests"}
	discard = slog.New(slog.DiscardHandler)
)

// An app is an application's side of a database. It runs nothing in the background but renewals.
type app struct {
	target.Client
	namespace string
	locker    *lock.Locker
	cron      *scheduler.Scheduler
	queue     *tasks.Queue
	guard     *idempotency.Guard
}

func newApp(t testing.TB, tg target.Target, namespace string) *app {
	a := &app{Client: tg.ForQueries().Connect(t, sqldb.WithoutReaper()), namespace: namespace}
	a.locker = a.Locker(t, lock.WithNamespace(namespace), lock.WithTTL(10*time.Minute))
	var errs [3]error
	a.cron, errs[0] = scheduler.New(a.Handle, a.locker)
	a.queue, errs[1] = tasks.New(a.Handle, a.locker, tasks.WithLogger(discard))
	a.guard, errs[2] = idempotency.New(a.Handle, idempotency.WithNamespace(namespace), idempotency.WithLogger(discard))
	require.NoError(t, errors.Join(errs[:]...))
	t.Cleanup(func() { require.NoError(t, a.guard.Close(context.Background())) })
	return a
}

// stock gives every screen something to show.
func (a *app) stock(t testing.TB) *app {
	a.hold(t, "export:ledger", hostile)
	a.addJob(t, "report", scheduler.Succeeded, scheduler.Missed, scheduler.Succeeded, scheduler.TimedOut, scheduler.Failed)
	a.addJob(t, "healthy", scheduler.Succeeded)
	a.addJob(t, hostile, scheduler.Crashed)
	a.insert(t, jobColumns, 1, func(int) []any { return a.jobRow("abandoned", "0 * * * *", time.Now().Add(-3*time.Hour)) })
	a.kill(t, "partner:7", hostile)
	require.NoError(t, a.queue.Enqueue(t.Context(), tasks.Request{Kind: "reindex", Key: "products", Payload: []byte(secret)}))
	a.MustExec(t, "UPDATE sqllock_task_requests SET start_time = start_time - 600000000, request_time = request_time - 600000000")
	a.lose(t, "order 17")
	a.lose(t, hostile)
	return a
}

func (a *app) hold(t testing.TB, names ...string) {
	for _, key := range names {
		_, err := a.locker.Acquire(context.Background(), key)
		require.NoError(t, err)
	}
}

// kill leaves a dead task for each key.
func (a *app) kill(t testing.TB, names ...string) {
	require.NoError(t, a.queue.Handle("webhook", func(context.Context, tasks.Task) error { return errors.New("410 Gone " + hostile) }, tasks.WithRetries(0, time.Second)))
	for _, key := range names {
		require.NoError(t, a.queue.Enqueue(t.Context(), tasks.Request{Kind: "webhook", Key: key, Payload: []byte(secret)}))
	}
	ctx, stop := context.WithCancel(t.Context())
	ran := await.Go(func() error { return a.queue.Run(ctx) })
	await.Until(t, "the tasks die", func() bool { return len(a.tasks(t, tasks.Dead)) == len(names) })
	stop()
	require.NoError(t, await.Value(t, ran))
}

func (a *app) tasks(t testing.TB, state tasks.State) (names []string) {
	list, err := a.queue.List(t.Context(), tasks.Query{Kind: "webhook", State: state})
	require.NoError(t, err)
	for _, info := range list {
		names = append(names, info.Key)
	}
	return names
}

// request makes a request whose key is its label, and which answers "afresh" if it runs.
func (a *app) request(t testing.TB, label string, failure error) (string, error) {
	result, err := a.guard.Do(t.Context(), idempotency.Request{Key: label, Label: label, Payload: []byte(secret)},
		func(context.Context) ([]byte, error) { return []byte("afresh"), failure })
	return string(result.Value), err
}

// lose leaves a request with an unknown outcome.
func (a *app) lose(t testing.TB, label string) {
	_, err := a.request(t, label, errors.New("timed out"))
	require.Error(t, err)
}

func (a *app) idOf(t testing.TB, label string) (id string) {
	list, err := a.guard.List(t.Context())
	require.NoError(t, err)
	for _, u := range list {
		if u.Label == label {
			id = u.ID
		}
	}
	require.NotEmpty(t, id)
	return id
}

func (a *app) job(t testing.TB, name string) scheduler.Job {
	jobs, err := a.cron.Find(t.Context(), scheduler.JobQuery{Names: []string{name}})
	require.NoError(t, err)
	require.Len(t, jobs, 1)
	return jobs[0]
}

// The past is written as rows, since running it would take days.
const (
	jobColumns  = "sqllock_jobs (job_key, spec, last_tick, paused, version, expire_time)"
	lockColumns = "sqllock_locks (lock_key, owner, holder, acquire_time, expire_time)"
	runColumns  = "sqllock_runs (run_key, job_key, tick, last_tick, on_demand, attempt, crashes, transactional, lock_name, owner, instance, start_time, end_time, outcome, error_text, expire_time)"
	taskColumns = "sqllock_tasks (task_key, queue, state, due_time, expire_time, holder, claim, attempt, memo, size, payload)"
)

func (a *app) insert(t testing.TB, columns string, n int, row func(i int) []any) {
	tx, err := a.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	defer tx.Rollback()
	one := ",(?" + strings.Repeat(",?", strings.Count(columns, ",")) + ")"
	size := 200
	if a.Dialect == dialect.SQLite {
		size = 20 // its driver takes quadratic time to bind
	}
	statements := map[int]string{} // by the number of rows
	for from := 0; from < n; from += size {
		rows := min(size, n-from)
		if statements[rows] == "" {
			statements[rows] = a.SQL("INSERT INTO " + columns + " VALUES " + strings.Repeat(one, rows)[1:])
		}
		var args []any
		for i := range rows {
			args = append(args, row(from+i)...)
		}
		_, err := tx.ExecContext(t.Context(), statements[rows], args...)
		require.NoError(t, err)
	}
	require.NoError(t, tx.Commit())
}

func (a *app) jobRow(name, spec string, last time.Time) []any {
	schedule, _ := scheduler.Parse(spec)
	return []any{[]byte(keys.Within(a.namespace, name)), []byte(schedule.String()), last.UnixMicro(), 0, 1, schedule.Next(last).Add(30 * 24 * time.Hour).UnixMicro()}
}

func (a *app) runRow(name string, tick time.Time, outcome scheduler.Outcome) []any {
	job := keys.Within(a.namespace, name)
	attempt, lockName, text := 1, "lock", ""
	switch outcome {
	case scheduler.Missed:
		attempt, lockName = 0, ""
	case scheduler.Failed, scheduler.TimedOut, scheduler.Crashed:
		text = "dial postgres://app:hunter2@db/app: refused " + hostile
	default:
	}
	key := binary.BigEndian.AppendUint64([]byte(keys.Child(job, keys.Run, "")), uint64(tick.UnixMicro()))
	start := tick.UnixMicro() + 1000*(tick.Unix()%97)
	end := start + 10_000*(20+tick.Unix()%89)
	return []any{append(key, 0, 0, 0, 0, byte(attempt)), []byte(job), tick.UnixMicro(), tick.UnixMicro(), 0, attempt, 0, 0, []byte(lockName), "owner", "web-1:42",
		start, end, string(outcome), []byte(text), end + 7*24*time.Hour.Microseconds()}
}

// addJob makes a job with a record for each of the last hours.
func (a *app) addJob(t testing.TB, name string, outcomes ...scheduler.Outcome) {
	now := time.Now().Truncate(time.Second)
	a.insert(t, jobColumns, 1, func(int) []any { return a.jobRow(name, yearly, now) })
	a.insert(t, runColumns, len(outcomes), func(i int) []any {
		return a.runRow(name, now.Add(time.Duration(i-len(outcomes))*time.Hour), outcomes[i])
	})
}

func (a *app) lockRow(key string, age time.Duration) []any {
	return []any{[]byte(key), "owner", "web-1:42", time.Now().Add(-age).UnixMicro(), time.Now().Add(2 * time.Hour).UnixMicro()}
}

func (a *app) taskRow(kind, key string, state tasks.State, due time.Time) []any {
	queue := keys.Within(a.namespace, kind)
	memo := fmt.Sprintf(`{"next":{"due":%d}}`, due.UnixMicro())
	if state == tasks.Dead {
		memo = `{"failures":1,"error":"410 Gone"}`
	}
	return []any{[]byte(keys.Child(queue, keys.Task, key)), []byte(queue), string(state), due.UnixMicro(), int64(math.MaxInt64), []byte{}, 0, 1, []byte(memo), len(secret), []byte(secret)}
}

// A site is a dashboard on a pool of its own, whose handle has the reaper on.
type site struct {
	*httptest.Server
	pool target.Client
	log  lockedBuffer
}

func newSite(t testing.TB, tg target.Target, access dashboard.Access, opts ...dashboard.Option) *site {
	s := &site{pool: tg.Connect(t)}
	opts = append(opts, dashboard.WithLogger(slog.New(slog.NewTextHandler(&s.log, nil))))
	h, err := dashboard.New(s.pool.Handle, func(*http.Request) dashboard.Access { return access }, opts...)
	require.NoError(t, err)
	s.Server = httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s
}

type lockedBuffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (l *lockedBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.Write(p)
}

func (l *lockedBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.b.String()
}

type reply struct {
	code   int
	header http.Header
	body   string
}

// send follows no redirect. headers are names and values in turn.
func send(t testing.TB, method, address, form string, headers ...string) reply {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form))
	require.NoError(t, err)
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	req.Host, req.Close = req.Header.Get("Host"), true
	response, err := http.DefaultTransport.RoundTrip(req)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return reply{response.StatusCode, response.Header, string(body)}
}

func (s *site) get(t testing.TB, page string) string {
	t.Helper()
	r := send(t, http.MethodGet, s.URL+"/"+strings.TrimPrefix(page, "./"), "")
	if r.code != http.StatusOK { // text is slow under the race detector
		t.Fatalf("%s: status %d: %s", page, r.code, text(r.body))
	}
	return r.body
}

func (s *site) post(t testing.TB, page, form string, headers ...string) reply {
	t.Helper()
	return send(t, http.MethodPost, s.URL+"/"+page, form, headers...)
}

var confirmations = regexp.MustCompile(`name="(seen|previewed)" value="([^"]*)"`)

// formOf returns what the button of a confirmation sends.
func formOf(page string) string {
	form := url.Values{}
	for _, m := range confirmations.FindAllStringSubmatch(page, -1) {
		form.Set(m[1], html.UnescapeString(m[2]))
	}
	return form.Encode()
}

// confirm opens an action's page, and presses its button until no preview is left.
func (s *site) confirm(t testing.TB, page, typed string) reply {
	t.Helper()
	r := s.post(t, page, formOf(s.get(t, page))+"&"+typed)
	if strings.Contains(r.body, `id="preview"`) {
		return s.post(t, page, formOf(r.body)+"&"+typed)
	}
	return r
}

func query(page string, pairs ...string) string {
	values := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		values.Set(pairs[i], pairs[i+1])
	}
	return page + "?" + values.Encode()
}

var (
	tags     = regexp.MustCompile(`<[^>]*>`)
	nextLink = regexp.MustCompile(`rel="next" href="([^"]*)"`)
	rowHeads = regexp.MustCompile(`(?s)<th scope="row">.*?<(?:bdi|time)[^>]*>([^<]*)`)
)

// text is what a page says, with single spaces.
func text(page string) string {
	return strings.Join(strings.Fields(html.UnescapeString(tags.ReplaceAllString(page, " "))), " ")
}

// walk follows a list's pages, and returns the first cell of each row.
func (s *site) walk(t testing.TB, page string) (rows []string) {
	t.Helper()
	for {
		body := s.get(t, page)
		found := rowHeads.FindAllStringSubmatch(body[strings.Index(body, `id="list"`)+1:], -1)
		require.LessOrEqual(t, len(found), 50)
		for _, m := range found {
			rows = append(rows, html.UnescapeString(m[1]))
		}
		next := nextLink.FindStringSubmatch(body)
		if next == nil {
			return rows
		}
		page = html.UnescapeString(next[1])
	}
}
