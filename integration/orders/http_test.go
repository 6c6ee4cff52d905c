package orders

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
)

// A site serves one handler behind a middleware. The query tells it what to do.
type site struct {
	*shop
	url  string
	inTx bool
	gate gate
	runs atomic.Int32
}

func newSite(t *testing.T, tg target.Target, inTx bool, opts ...idempotency.Option) *site {
	s := &site{shop: newShop(t, tg), inTx: inTx, gate: newGate(t)}
	middleware := s.Middleware
	if inTx {
		middleware = s.TxMiddleware
	}
	guarded := middleware(func(r *http.Request) string { return r.Header.Get("X-User") }, opts...)(http.HandlerFunc(s.serve))
	var requests atomic.Int32
	open := sync.OnceFunc(func() { close(s.gate.opened) })
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request", fmt.Sprint(requests.Add(1)))
		if r.URL.Query().Has("watched") {
			context.AfterFunc(r.Context(), open)
		}
		if r.URL.Query().Has("deadline") {
			ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
			defer cancel()
			r = r.WithContext(ctx)
		}
		if r.URL.Query().Has("parsed") {
			_ = r.ParseForm()
		}
		guarded.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.SetKeepAlivesEnabled(false) // or the client would retry a request with a key by itself
	server.Start()
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *site) serve(w http.ResponseWriter, r *http.Request) {
	run, query := s.runs.Add(1), r.URL.Query()
	if tx, ok := idempotency.TxFrom(r.Context()); ok {
		if _, err := placeOrder(s.client.Database)(r.Context(), tx); err != nil {
			panic(err)
		}
		if query.Has("sabotage") {
			_ = tx.Rollback()
		}
	}
	switch {
	case query.Has("panic"):
		panic("boom")
	case query.Has("wait"):
		s.gate.pass()
	case query.Has("deadline"):
		<-r.Context().Done()
		return
	}
	if err := r.Context().Err(); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Set-Cookie", "session=secret")
	w.Header()["Link"] = []string{"</a>", "</b>"}
	status, _ := strconv.Atoi(query.Get("status"))
	w.WriteHeader(max(status, http.StatusCreated))
	body, _ := io.ReadAll(r.Body)
	size, _ := strconv.Atoi(query.Get("size"))
	fmt.Fprintf(w, "run %d of %s", run, body)
	_, _ = w.Write(bytes.Repeat([]byte("x"), size))
}

type reply struct {
	status int
	header http.Header
	body   string
}

func (s *site) try(ctx context.Context, line string, body io.Reader, header http.Header) (reply, error) {
	method, path, _ := strings.Cut(line, " ")
	req, err := http.NewRequestWithContext(ctx, method, s.url+path, body)
	if err != nil {
		return reply{}, err
	}
	req.Header = header
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return reply{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return reply{resp.StatusCode, resp.Header, string(text)}, err
}

func from(user string, keys ...string) http.Header {
	return http.Header{"X-User": {user}, "Idempotency-Key": keys, "Content-Type": {"application/x-www-form-urlencoded"}}
}

func (s *site) send(line, body string, header http.Header) reply {
	s.t.Helper()
	r, err := s.try(s.t.Context(), line, strings.NewReader(body), header)
	require.NoError(s.t, err)
	return r
}

func (s *site) requireProblem(r reply, status int, name string) {
	s.t.Helper()
	var p struct {
		Type   string
		Status int
	}
	require.NoError(s.t, json.Unmarshal([]byte(r.body), &p), "%.200s", r.body)
	require.Equal(s.t, []any{status, status, "urn:sqllock:problem:" + name, "application/problem+json", ""},
		[]any{r.status, p.Status, p.Type, r.header.Get("Content-Type"), r.header.Get("Idempotent-Replayed")})
}

func eachSite(t *testing.T, kinds []servers.Kind, fn func(*testing.T, *site), opts ...idempotency.Option) {
	t.Parallel()
	for name, inTx := range map[string]bool{"Middleware": false, "TxMiddleware": true} {
		t.Run(name, func(t *testing.T) {
			target.Each(t, target.Databases(kinds...), func(t *testing.T, tg target.Target) { fn(t, newSite(t, tg, inTx, opts...)) })
		})
	}
}

var oneKind = []servers.Kind{servers.Postgres}

func TestReplayIsFaithful(t *testing.T) {
	eachSite(t, nil, func(t *testing.T, s *site) {
		first := s.send("POST /orders", "tea", from("ann", `a"b`))
		require.Equal(t, []any{201, "run 1 of tea", "session=secret", ""},
			[]any{first.status, first.body, first.header.Get("Set-Cookie"), first.header.Get("Idempotent-Replayed")})

		again := s.send("POST /orders", "tea", from("ann", `"a\"b"`))
		want := first.header.Clone()
		want.Del("Set-Cookie")
		want.Set("Idempotent-Replayed", "true")
		want.Set("X-Request", "2")
		want["Date"] = again.header["Date"]
		require.Equal(t, reply{first.status, want, first.body}, again)
		var stored []byte
		require.NoError(t, s.client.QueryRow("SELECT result FROM sqllock_requests").Scan(&stored))
		require.NotContains(t, string(stored), "secret")

		for _, other := range [][2]string{{"PUT /orders", "tea"}, {"POST /other", "tea"}, {"POST /orders?n=2", "tea"}, {"POST /orders", "coffee"}} {
			s.requireProblem(s.send(other[0], other[1], from("ann", `a"b`)), 422, "mismatch")
		}
		require.Equal(t, "run 2 of tea", s.send("POST /orders", "tea", from("bob", `a"b`)).body)

		s.send("POST /?parsed", "item=tea", from("ann", "form"))
		s.requireProblem(s.send("POST /?parsed", "item=coffee", from("ann", "form")), 422, "mismatch")
	})
}

func TestBadRequests(t *testing.T) {
	eachSite(t, oneKind, func(t *testing.T, s *site) {
		s.requireProblem(s.send("POST /", "", from("ann")), 400, "missing-key")
		for _, keys := range [][]string{{""}, {`""`}, {`"open`}, {`"a"b`}, {`"\n"`}, {"é"}, {"a", "b"}, {strings.Repeat("k", 256)}} {
			s.requireProblem(s.send("POST /", "", from("ann", keys...)), 400, "malformed-key")
		}
		s.requireProblem(s.send("POST /", "", from("", "k")), 400, "empty-scope")
		s.requireProblem(s.send("POST /", "123456", from("ann", "k")), 413, "request-too-large")
		chunked, err := s.try(t.Context(), "POST /", io.MultiReader(strings.NewReader("123456")), from("ann", "k"))
		require.NoError(t, err)
		s.requireProblem(chunked, 413, "request-too-large")
		require.Zero(t, s.runs.Load())

		require.Equal(t, 201, s.send("POST /", "12345", from("ann", `"`+strings.Repeat("k", 255)+`"`)).status)
		require.Equal(t, "run 2 of ", s.send("GET /", "", from("", "k")).body)
		require.Equal(t, "run 3 of ", s.send("GET /", "", from("", "k")).body)
		require.Panics(t, func() { s.Middleware(nil) })
	}, idempotency.WithMaxRequest(5))
}

func TestKeylessRequestsAreNeverStored(t *testing.T) {
	eachSite(t, oneKind, func(t *testing.T, s *site) {
		require.Equal(t, "run 1 of ", s.send("POST /", "", from("ann")).body)
		require.Equal(t, "run 2 of ", s.send("POST /", "", from("ann")).body)
		s.requireProblem(s.send("POST /", "", from("ann", "")), 400, "malformed-key")
		require.Zero(t, s.client.Int(t, "SELECT count(*) FROM sqllock_requests"))
		if s.inTx {
			s.requireOrders(2)
		}
	}, idempotency.AllowKeyless())
}

func TestConflictWhileInFlight(t *testing.T) {
	eachSite(t, nil, func(t *testing.T, s *site) {
		first := make(chan reply, 1)
		go func() {
			r, _ := s.try(t.Context(), "POST /?wait", nil, from("ann", "k"))
			first <- r
		}()
		await.Value(t, s.gate.reached)
		second := s.send("POST /?wait", "", from("ann", "k"))
		s.requireProblem(second, 409, "in-progress")
		require.Equal(t, "1", second.header.Get("Retry-After"))
		close(s.gate.opened)
		require.Equal(t, 201, await.Value(t, first).status)
	})
}

func TestFailures(t *testing.T) {
	eachSite(t, nil, func(t *testing.T, s *site) {
		for _, status := range []int{400, 503} {
			line, header := fmt.Sprint("POST /?status=", status), from("ann", fmt.Sprint(status))
			first, again := s.send(line, "", header), s.send(line, "", header)
			require.Equal(t, []int{status, status}, []int{first.status, again.status})
			require.Equal(t, !s.inTx, first.body == again.body)
		}
		_, err := s.try(t.Context(), "POST /?panic", nil, from("ann", "panic"))
		require.Error(t, err)
		if s.inTx {
			require.Equal(t, 201, s.send("POST /", "", from("ann", "panic")).status)
			s.requireProblem(s.send("POST /?sabotage", "", from("ann", "k")), 500, "not-committed")
			s.requireOrders(1)
			return
		}
		s.requireProblem(s.send("POST /?panic", "", from("ann", "panic")), 500, "unknown-outcome")
		require.NoError(t, s.Settle(t.Context(), "ann", "panic", []byte("HTTP/1.1 202 Accepted\r\nLocation: /7\r\n\r\nfound it")))
		r := s.send("POST /?panic", "", from("ann", "panic"))
		require.Equal(t, []any{202, "/7", "found it"}, []any{r.status, r.header.Get("Location"), r.body})
	})
}

func TestRefusedCommitIsNoSuccess(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		s := newSite(t, tg, true)
		s.client.MustExec(t, "CREATE TABLE known (id VARCHAR(32) PRIMARY KEY)")
		s.client.MustExec(t, "ALTER TABLE orders ADD CONSTRAINT at_commit FOREIGN KEY (id) REFERENCES known INITIALLY DEFERRED")
		refused := s.send("POST /", "", from("ann", "k"))
		s.requireProblem(refused, 500, "not-committed")
		require.Empty(t, refused.header.Values("Set-Cookie"))

		s.client.MustExec(t, "ALTER TABLE orders DROP CONSTRAINT at_commit")
		require.Equal(t, "run 2 of ", s.send("POST /", "", from("ann", "k")).body)
		s.requireOrders(1)
	})
}

func TestClientDisconnects(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newSite(t, tg, false, idempotency.WithWait(patience))
		const line = "POST /?wait&watched" // the handler goes on once the client has gone
		ctx, disconnect := context.WithCancel(t.Context())
		go func() { <-s.gate.reached; disconnect() }()
		_, err := s.try(ctx, line, nil, from("ann", "k"))
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, "run 1 of ", s.send(line, "", from("ann", "k")).body)
	})
}

func TestHandlerThatGivesUpAtItsDeadlineIsNoSuccess(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite), func(t *testing.T, tg target.Target) {
		s := newSite(t, tg, false)
		var first reply
		await.Until(t, "the handler starts within the deadline", func() bool {
			first = s.send("POST /?deadline", "", from("ann", "k"))
			return s.runs.Load() > 0
		})
		s.requireProblem(first, 500, "unknown-outcome")
		s.requireProblem(s.send("POST /?deadline", "", from("ann", "k")), 500, "unknown-outcome")
	})
}

func TestUploadsLeaveNoFiles(t *testing.T) {
	t.Parallel()
	s := newShop(t, target.New(t, target.Pair{Strategy: "uniquekey", Kind: target.SQLite}))
	var spilled string
	guarded := s.Middleware(func(*http.Request) string { return "ann" })(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		require.NoError(t, r.ParseMultipartForm(1))
		file, _, err := r.FormFile("f")
		require.NoError(t, err)
		defer file.Close()
		spilled = file.(*os.File).Name()
	}))
	body := "--b\r\nContent-Disposition: form-data; name=f; filename=f\r\n\r\ncontents\r\n--b--\r\n"
	r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", strings.NewReader(body))
	r.Header = http.Header{"Idempotency-Key": {"k"}, "Content-Type": {"multipart/form-data; boundary=b"}}
	guarded.ServeHTTP(httptest.NewRecorder(), r)
	require.NotEmpty(t, spilled)
	require.NoFileExists(t, spilled)
}

func TestKeylessRequestWhoseCommitIsNotAnswered(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		tg, network := tg.Proxied(t)
		s := newSite(t, tg, true, idempotency.AllowKeyless())
		network.LoseReply([]byte("\x03COMMIT")) // the whole query
		s.requireProblem(s.send("POST /", "", from("ann")), 500, "unknown-outcome")
		s.requireOrders(1)
	})
}

func TestDatabaseSilent(t *testing.T) {
	t.Parallel()
	var sites []*site
	var links []*proxy.Proxy
	for _, pair := range target.Databases(servers.Postgres, servers.MySQL) {
		tg, network := target.New(t, pair).Proxied(t)
		sites, links = append(sites, newSite(t, tg, false), newSite(t, tg, true)), append(links, network)
	}
	for _, network := range links {
		network.Drop()
		defer network.Heal()
	}
	replies := make([]reply, len(sites))
	var calls []<-chan error
	for i, s := range sites {
		calls = append(calls, await.Go(func() (err error) {
			replies[i], err = s.try(t.Context(), "POST /", nil, from("ann", "k"))
			return err
		}))
	}
	for i, s := range sites {
		require.NoError(t, await.Value(t, calls[i]))
		s.requireProblem(replies[i], 503, "unavailable")
		require.Zero(t, s.runs.Load())
	}
}

func TestOversizedResponseRunsOnce(t *testing.T) {
	eachSite(t, oneKind, func(t *testing.T, s *site) {
		const line = "POST /?size=5000000"
		first := s.send(line, "", from("ann", "k"))
		require.Equal(t, []int{201, 5_000_009}, []int{first.status, len(first.body)})
		s.requireProblem(s.send(line, "", from("ann", "k")), 500, "response-too-large")
		require.EqualValues(t, 1, s.runs.Load())
		if s.inTx {
			s.requireProblem(s.send("POST /?size=70000000", "", from("ann", "huge")), 500, "response-too-large")
			s.requireOrders(2)
		}
	})
}

func TestDatabaseDown(t *testing.T) {
	t.Parallel()
	server := servers.Start(t, servers.Postgres)
	tg := target.On(t, "uniquekey", server)
	sites := []*site{newSite(t, tg, false), newSite(t, tg, true)}
	server.Kill()
	for _, s := range sites {
		s.requireProblem(s.send("POST /", "", from("ann", "k")), 503, "unavailable")
		require.Zero(t, s.runs.Load())
	}
	server.Restart() // to drop the database
}

func TestReplaySurvivesAnInvalidHeader(t *testing.T) {
	t.Parallel()
	s := newShop(t, target.New(t, target.Pair{Strategy: "uniquekey", Kind: target.SQLite}))
	guarded := s.Middleware(func(*http.Request) string { return "ann" })(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Item", "tea\x01pot")
		http.Error(w, "declined", http.StatusPaymentRequired)
	}))
	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil)
		r.Header = from("ann", "k")
		guarded.ServeHTTP(w, r)
		require.Equal(t, []any{402, "declined\n"}, []any{w.Code, w.Body.String()})
	}
}

func TestALargeResponseIsReplayedWhole(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s, scope := newShop(t, tg), func(*http.Request) string { return "ann" }
		handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, strings.Repeat(rand.Text(), 12_000))
		})
		for key, h := range map[string]http.Handler{"Middleware": s.Middleware(scope)(handler), "TxMiddleware": s.TxMiddleware(scope)(handler)} {
			send := func(body string) *httptest.ResponseRecorder {
				w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
				r.Header.Set("Idempotency-Key", key)
				h.ServeHTTP(w, r)
				return w
			}
			first := send("tea")
			require.Equal(t, http.StatusOK, first.Code)
			for range 5 { // more than may read at once
				require.True(t, first.Body.String() == send("tea").Body.String(), key)
			}
			require.Equal(t, http.StatusUnprocessableEntity, send("coffee").Code)
		}
	})
}
