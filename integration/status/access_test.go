package status

import (
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/integration/internal/target"
)

func (a *app) changes(t testing.TB) (plain, destructive []string) {
	id := a.idOf(t, "order 17")
	return []string{"pause?name=report", "resume?name=report", "run?name=report", "retry?kind=webhook&key=partner:7", "retry-all?kind=webhook", "pause-kind?kind=webhook", "resume-kind?kind=webhook", "doctor"},
		[]string{"release?key=export:ledger", "rerun?name=report&tick=2020-01-01T00:00:00Z", "discard?kind=webhook&key=partner:7", "settle?id=" + id, "forget?id=" + id,
			"discard-all?kind=webhook"}
}

// writes returns a number that changes whenever another connection commits to a SQLite database.
func writes(t *testing.T, tg target.Target) func() int64 {
	conn, err := tg.Connect(t).Conn(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	return func() (n int64) {
		require.NoError(t, conn.QueryRowContext(t.Context(), "PRAGMA data_version").Scan(&n))
		return n
	}
}

func TestOnlyAConfirmedPostWithWriteAccessWrites(t *testing.T) {
	t.Parallel()
	tg := target.New(t, sqlite)
	a := newApp(t, tg, "").stock(t)
	a.MustExec(t, "INSERT INTO "+lockColumns+" VALUES (X'78', 'o', 'h', 1, 2)") // for a reaper to find
	plain, destructive := a.changes(t)
	all, version := append(plain, destructive...), writes(t, tg)
	before := version()

	for _, access := range []dashboard.Access{dashboard.None, -1, dashboard.Write + 1} {
		s := newSite(t, tg, access)
		for _, page := range append(all, append(screens, "style.css")...) {
			require.Equal(t, http.StatusForbidden, send(t, http.MethodGet, s.URL+"/"+page, "").code, page)
			require.Equal(t, http.StatusForbidden, s.post(t, page, "seen=2027-01-01T00:00:00Z").code, page)
		}
	}
	reader, writer := newSite(t, tg, dashboard.Read), newSite(t, tg, dashboard.Write)
	for _, page := range screens {
		require.NotRegexp(t, `method="post"|…</a>`, reader.get(t, page))
		writer.get(t, page)
		require.Equal(t, http.StatusMethodNotAllowed, writer.post(t, page, "").code)
	}
	for _, change := range all {
		require.Equal(t, http.StatusForbidden, reader.post(t, change, "seen=2027-01-01T00:00:00Z").code, change)
		writer.get(t, change)
		require.Equal(t, http.StatusMethodNotAllowed, send(t, http.MethodPut, writer.URL+"/"+change, "seen=2027-01-01T00:00:00Z").code)
		for _, header := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://other.example"}, {"Origin", "null"}} {
			require.Equal(t, http.StatusForbidden, writer.post(t, change, "seen=2027-01-01T00:00:00Z", header...).code, change)
		}
	}
	for _, change := range all {
		require.Equal(t, http.StatusPreconditionRequired, writer.post(t, change, "").code, change)
	}
	require.Equal(t, http.StatusBadRequest, writer.post(t, destructive[3], "seen=2027-01-01T00:00:00Z&result="+strings.Repeat("x", 1<<20)).code)
	require.Equal(t, before, version())

	require.Equal(t, http.StatusSeeOther, writer.post(t, plain[0], "seen=x", "Origin", writer.URL, "Authorization", "Basic b3BzOng=").code)
	require.NotEqual(t, before, version())
	require.Regexp(t, `action=pause .*user=ops address=127\.0\.0\.1:\d+ name=report`, writer.log.String())
}

func TestNewRefuses(t *testing.T) {
	t.Parallel()
	_, err := dashboard.New(target.Empty(t, sqlite).Connect(t).Handle, nil)
	require.ErrorContains(t, err, "who may read")
	_, err = dashboard.New(nil, func(*http.Request) dashboard.Access { return dashboard.Read })
	require.ErrorContains(t, err, "handle is nil")
}

func TestRedactionCoversTheDoctorsErrors(t *testing.T) {
	t.Parallel()
	tg := target.New(t, sqlite)
	s := newSite(t, tg, dashboard.Write, dashboard.WithRedaction(func(text string) string { return strings.ReplaceAll(text, "sqllock_fences", "***") }))
	s.pool.MustExec(t, "DROP TABLE sqllock_fences")
	for _, page := range []string{s.get(t, ""), s.post(t, "doctor", "seen=any").body} {
		require.Contains(t, page, "missing: ***")
		require.NotContains(t, page, "sqllock_fences")
	}
}

func TestBadAddresses(t *testing.T) {
	t.Parallel()
	tg := target.New(t, sqlite)
	newApp(t, tg, "").addJob(t, "report")
	s := newSite(t, tg, dashboard.Write)
	for page, code := range map[string]int{
		"": 200, "nothing": 404, "job": 404, "job?name=absent": 404, "job?name=report&from=yesterday": 400, "jobs?show=x": 400, "release": 400,
		"tasks?state=x": 400, "tasks?from=-1": 400, "tasks?kind=k&from=1000": 400, "requests?from=x": 400, "requests?from=99": 303, "settle?id=x": 409,
		"?ns=" + strings.Repeat("n", 129): 400, "locks?q=" + strings.Repeat("q", 5000): 400,
	} {
		r := send(t, http.MethodGet, s.URL+"/"+page, "")
		require.Equal(t, code, r.code, page)
		require.Contains(t, r.header.Get("Content-Security-Policy"), "default-src 'none'")
		require.NotContains(t, r.header.Get("Content-Security-Policy"), "unsafe")
		require.Equal(t, "no-store", r.header.Get("Cache-Control"))
	}
	for _, back := range []string{"https://other.example/", "//other.example", "./../x", "./pause?name=report"} {
		require.Equal(t, "./jobs?done=pause", s.post(t, query("pause", "name", "report", "back", back), "seen=x").header.Get("Location"))
	}
	require.Equal(t, http.StatusBadRequest, s.post(t, "rerun?name=report&tick=soon", "seen=2027-01-01T00:00:00Z").code)
	refused := s.post(t, "rerun?name=report&tick=2020-02-02T00:00:00Z", "seen=2027-01-01T00:00:00Z")
	require.Equal(t, http.StatusConflict, refused.code)
	require.Contains(t, refused.body, "is no tick of")
}

var links = regexp.MustCompile(`(?:href|src|action)="([^"#][^"]*)"`)

func TestEveryLinkStaysUnderAnyPrefix(t *testing.T) {
	t.Parallel()
	tg := target.New(t, sqlite)
	h, err := dashboard.New(newApp(t, tg, "").stock(t).Handle, func(*http.Request) dashboard.Access { return dashboard.Write })
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("/admin/jobs/", h)
	mux.Handle("/a/stripped/", http.StripPrefix("/a/stripped", h))
	mux.Handle("/a/stripped", http.StripPrefix("/a/stripped", h))
	mux.Handle("/slash/", http.StripPrefix("/slash/", h))
	server := httptest.NewServer(mux)
	defer server.Close()

	for _, prefix := range []string{"/admin/jobs", "/a/stripped", "/slash"} {
		response, err := server.Client().Get(server.URL + prefix)
		require.NoError(t, err)
		response.Body.Close()
		require.Equal(t, prefix+"/", response.Request.URL.Path)
		seen := map[string]bool{}
		for queue := []*url.URL{response.Request.URL}; len(queue) > 0; queue = queue[1:] {
			r := send(t, http.MethodGet, queue[0].String(), "")
			require.Equal(t, http.StatusOK, r.code, queue[0])
			for _, m := range links.FindAllStringSubmatch(r.body, -1) {
				link, err := queue[0].Parse(html.UnescapeString(m[1]))
				require.NoError(t, err)
				require.True(t, strings.HasPrefix(link.String(), server.URL+prefix+"/"), link)
				if !seen[link.Path] {
					seen[link.Path], queue = true, append(queue, link)
				}
			}
		}
		require.True(t, seen[prefix+"/style.css"] && seen[prefix+"/discard"] && seen[prefix+"/job"], seen)
	}
}
