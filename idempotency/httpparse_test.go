package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/sqllocktest"
)

func TestAResponseIsReadAsItWasMeant(t *testing.T) {
	const body = "{\"error\":\n\n\"declined\"}"
	length := fmt.Sprint("Content-Length: ", len(body))
	for name, text := range map[string]string{
		"strict":             "HTTP/1.1 402 Payment Required\r\nX-Reason: funds\r\n" + length + "\r\n\r\n" + body,
		"typed":              "\n  http/1.1  402\nx-reason:funds \n \n" + body,
		"without a version":  "402 Payment Required\nX-Reason: funds\n\n" + body,
		"with only HTTP":     "HTTP 402 Payment Required\nX-Reason: funds\n\n" + body,
		"through a proxy":    "HTTP/1.1 200 OK\r\n\r\nHTTP/2 402\r\nX-Reason: funds\r\n\r\n" + body,
		"saved by an editor": "\ufeffHTTP/1.1 402 Payment Required\nX-Reason: funds\n" + length + "\n\n" + body + "\r\n",
		"HTTP/2":             "HTTP/2 402 \r\nx-reason: funds\r\ndate: Sat, 02 Jan 2027 10:00:00 GMT\r\nset-cookie: a=b\r\n\r\n" + body,
		"too short a length": "HTTP/1.1 402 Payment Required\nX-Reason: funds\nContent-Length: 2\n\n" + body,
		"too long a length":  "HTTP/1.1 402 Payment Required\nX-Reason: funds\nContent-Length: 2000\n\n" + body,
		"decoded by curl":    "HTTP/1.1 402 Payment Required\r\nX-Reason: funds\r\nTransfer-Encoding: chunked\r\nContent-Encoding: gzip\r\n\r\n" + body,
		"in chunks":          fmt.Sprintf("HTTP/1.1 402 Payment Required\r\nX-Reason: funds\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", len(body), body),
		"after others": "HTTP/1.1 200 Connection established\r\n\r\nHTTP/1.1 307 Temporary Redirect\r\nContent-Length: 0\r\n\r\n" +
			"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 402 Payment Required\r\nX-Reason: funds\r\n\r\n" + body,
	} {
		got, err := idempotency.ParseResponse([]byte(text))
		require.NoError(t, err, name)
		require.Equal(t, idempotency.Response{Status: 402, Header: http.Header{"X-Reason": {"funds"}}, Body: []byte(body)}, got, name)
	}
	for _, text := range []string{"", body, "402", "200 apples", "HTTP is a protocol"} {
		got, err := idempotency.ParseResponse([]byte(text))
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, got.Status)
		require.Equal(t, text, string(got.Body))
	}
}

func TestAnyResponseSurvivesItsBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := idempotency.Response{
			Status: rapid.SampledFrom([]int{200, 201, 302, 402, 599}).Draw(t, "status"),
			Header: http.Header{"X-A": rapid.SliceOfN(rapid.StringMatching(`[!-~]+`), 1, 3).Draw(t, "values"), "Content-Encoding": {"br"}},
			Body:   []byte(rapid.SampledFrom([]string{"", "\r\n", "HTTP/1.1 200 OK\r\n\r\n"}).Draw(t, "start") + rapid.String().Draw(t, "body")),
		}
		got, err := idempotency.ParseResponse(want.Bytes())
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestSettlingAMiddlewaresRequest(t *testing.T) {
	t.Parallel()
	s := newSite(t, false)
	h := s.guarded(func(_ http.ResponseWriter, r *http.Request) {
		idempotency.Fail(r.Context(), errors.New("the gateway hung up"))
	})
	requireProblem(t, record(h, keyed("k", "")), http.StatusInternalServerError, "unknown-outcome")
	require.Contains(t, s.log.String(), "the gateway hung up")

	for text, cause := range map[string]string{
		"HTTP/1.1 402 Payment Required\n{\"error\": 1}":                      "blank line",
		"HTTP/1.1 402 Payment Required\nX-A: b\ncard declined":               "blank line",
		`HTTP/1.1 402 Payment Required\r\n\r\n{}`:                            "real line breaks",
		"* Connected\n> POST /\n>\n< HTTP/1.1 402\n< \n{}":                   "curl -i",
		"\xff\xfe" + strings.Join(strings.Split("HTTP/1.1 402", ""), "\x00"): "UTF-8",
		"HTTP/1.1 100 Continue\n\n":                                          "final",
		"HTTP/1.1 204 No Content\n\nbody":                                    "no body",
		string(idempotency.Response{}.Bytes()):                               "status line",
	} {
		err := s.guard.Settle(t.Context(), "ann", "k", []byte(text))
		require.ErrorIs(t, err, idempotency.ErrUnreadableResponse, text)
		require.ErrorContains(t, err, cause)
	}
	require.NoError(t, s.guard.Settle(t.Context(), "ann", "k", []byte("HTTP/1.1 402 Payment Required")))
	require.Equal(t, http.StatusPaymentRequired, record(h, keyed("k", "")).Code)

	_, err := s.pool.Exec("UPDATE sqllock_requests SET result = CAST('HTTP/1.1 declined' AS BLOB)")
	require.NoError(t, err)
	for range 2 {
		requireProblem(t, record(h, keyed("k", "")), http.StatusInternalServerError, "unreadable-response")
	}
	require.Equal(t, 1, strings.Count(s.log.String(), "HTTP/1.1 declined"))
	require.Equal(t, 1, s.count("sqllock_troubles"))
}

func TestHowLongKeysAreKept(t *testing.T) {
	t.Parallel()
	const day = 24 * time.Hour
	db := sqllocktest.New(t)
	guard := db.Client().Requests
	do := func(key string, work func() error) (idempotency.Result, error) {
		return guard.Do(t.Context(), idempotency.Request{Key: key}, func(context.Context) ([]byte, error) { return nil, work() })
	}
	replayed := func(key string) bool {
		result, err := do(key, func() error { return nil })
		require.NoError(t, err)
		return result.Replayed
	}
	require.False(t, replayed("webhook"))
	_, err := do("charge", func() error { return errors.New("no answer") })
	require.Error(t, err)
	db.Advance(6 * day)
	require.True(t, replayed("webhook"))
	db.Advance(23 * day)
	require.False(t, replayed("webhook"))
	_, err = do("charge", nil)
	require.ErrorIs(t, err, idempotency.ErrUnknownOutcome)
	db.Advance(2 * day)
	require.False(t, replayed("charge"))

	_, err = do("slow", func() error { db.Advance(40 * day); return nil })
	require.NoError(t, err)
	require.True(t, replayed("slow"))
}
