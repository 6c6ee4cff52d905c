// Package idempotency makes a request take effect once, however often it is sent.
//
// Use [Guard.DoTx] when the effect is a write to the database: the write, the key
// and the result then commit together. Use [Guard.Do] for an effect elsewhere.
// [Guard.TxMiddleware] and [Guard.Middleware] are the same two for HTTP.
//
// # Transactions
//
// DoIn accepts the same transactions as fence.Guard. Call it before the transaction writes anything.
// WithIsolation sets the isolation level of the transactions that DoTx and TxMiddleware begin.
//
// # Duplicates
//
// In two cases a duplicate from another process waits for the first transaction to end, instead of returning
// at once. One is SQLite, which has a single writer. The other is MySQL, if the two requests arrive within one
// round trip of each other.
//
// # Frozen hosts
//
// If a host freezes or vanishes in the middle of a DoTx, the first retry or Forget after one TTL ends its
// database session, which rolls the transaction back. The TTL is 30 seconds, or WithTTL(d). A transaction that
// is only slow is left alone: after a quarter of the TTL it keeps a renewed lease to show that it lives. The
// processes must log in as the same database user, or have the right to end each other's sessions.
//
// Three kinds of transaction are never ended this way: those of DoIn, which are yours; those on a pool of one
// connection, which cannot keep a lease; and those on SQLite. Set an idle transaction timeout on the server to
// bound them.
//
// # Namespaces
//
// Two applications on one database may both have a user 7 who sends key 1. Give each its own
// idempotency.WithNamespace(name) in New, and they never answer each other's requests. A guard that gains a
// namespace no longer finds the keys that it stored before, so add one when no retries are under way.
//
// # Limits
//
// A key is 1 to 1,024 bytes, and each scope has its own keys. The scope, the key and the payload are stored
// only as hashes. A result is at most 8 MiB, and is kept for 7 days, or for WithRetention(d). On Postgres a
// key takes about 400 bytes beside its result, so a million requests a day with results of 300 bytes keep
// about 5 GB. On MySQL and MariaDB it must also fit max_allowed_packet, with a third more unless it is ASCII.
// The servers' defaults allow for that.
//
// # Unknown outcomes
//
// While the function runs, a renewed lease holds its key. After a crash, retries get ErrInProgress until that
// lease runs out, which takes up to 30 seconds, or WithTTL(d). The first DoIn to meet such a key still gets
// ErrInProgress, and a later retry gets ErrUnknownOutcome.
//
// A key does not expire while its function runs. An unknown outcome is kept for 30 days, or for the retention
// if that is longer. After a crash those count from the first retry, since nothing has noticed before.
//
// # Recovery
//
// Have a [Recovery] answer "no" only when the first call can no longer arrive. A call that timed out may still
// be in the gateway's queue. Age counts from the start of the request, so allow for the longest that your
// function can run as well. Leave a request whose age is zero, and so not known, to be settled by hand. DoTx
// and DoIn need no recovery, and never call the function.
//
// # The middlewares
//
// By default the key is the Idempotency-Key header. It may be quoted or bare, and has up to 255 printable
// ASCII characters. GET, HEAD, OPTIONS and TRACE requests go through untouched. Put the middleware inside your
// authentication, and inside any compression.
//
// A handler must state its success, with WriteHeader or Write. Setting headers, flushing or sending a 1xx
// status does not count. Nor does a body that differs from its declared Content-Length. The log names the
// cause.
//
// Under TxMiddleware the handler writes through the transaction from idempotency.TxFrom(r.Context()), which
// also works with pgx, sqlc, GORM and sqlx. If the handler takes a lease with the request's context, the lease
// is kept until the commit.
//
// Under TxMiddleware the handler may be run again, with any middleware between the two. Each run gets the
// request as it first was, and the client sees only the last run's response.
//
// Under Middleware a client that disconnects does not cancel the handler, because its retry must get the real
// response. Any other cancellation without a cause looks like a disconnect, and is ignored too. A deadline, or
// a cancellation with a cause, still reaches the handler. If the request's context holds a lease, every
// cancellation reaches it.
//
// A replay has the first response's status, body and headers, and the header "Idempotent-Replayed: true".
// These are never stored: Set-Cookie, trailers, 1xx responses, headers set by outer middleware, and header
// values with control characters.
//
// # When nothing happened
//
// Middleware would replay a 503 until its key expires. A handler that knows it had no effect can free the key
// instead:
//
//	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
//		if gatewayIsDown() {
//			idempotency.NothingHappened(r.Context())
//			http.Error(w, "try again later", http.StatusServiceUnavailable)
//			return
//		}
//		chargeHandler.ServeHTTP(w, r)
//	})
//
// The call is ignored if the handler goes on to panic, or to answer with a status under 400.
//
// # Recovery over HTTP
//
//   - The function of WithHTTPRecovery returns true: The response that it wrote is stored, and replayed to
//     this retry and later ones. It must have written one.
//   - The function of WithHTTPRecovery returns false: What it wrote is discarded, and the handler runs afresh.
//   - The function of WithHTTPRecovery returns an error: The error is logged, the client gets unknown-outcome,
//     and the next retry asks again.
//
// # Error responses
//
// By default the middlewares' own errors are "application/problem+json", whose type is urn:sqllock:problem:
// followed by the kind. WithErrorHandler is given the same Problem, with its cause in Err, and writes your own
// page. That page has the problem's status unless you set another. If you write nothing, the client gets the
// default.
//
//   - 400 missing-key: The request has no key. With AllowKeyless() it runs instead, with no protection from
//     duplicates.
//   - 400 malformed-key: The header is not one valid key, or the key from WithKey is too long.
//   - 400 unreadable-body: The body could not be read, or the fingerprint function returned an error.
//   - 400 empty-scope: Your scope function returned an empty string.
//   - 409 in-progress: The first request is still running. The response has Retry-After.
//   - 413 request-too-large: The body is over 10 MiB, or over WithMaxRequest(n).
//   - 422 mismatch: The key was used with another method, path, query or body.
//   - 500 unknown-outcome: Under Middleware, the first attempt panicked, died, or returned without a response.
//     Under TxMiddleware, the database did not answer the commit of a request without a key.
//   - 500 no-response: The handler returned without a response, or called Fail, and its key is free.
//   - 500 unreadable-response: What is stored starts as an HTTP response, but is not one. The handler does not
//     run again, and doctor shows the cause.
//   - 500 response-too-large: The first response's body was over 4 MiB, and was not stored. The handler does not
//     run again.
//   - 500 not-committed: Under TxMiddleware, the database refused the commit.
//   - 503 unavailable: The database is down, or kept the handler from starting for 10 s plus any WithWait, or
//     the transaction lost a race with another, or there is no room for the body. The response has Retry-After.
//     Retry with the same key: if only the reply to the commit was lost, the retry gets a replay.
//
// lib/pq cannot be interrupted on a connection that has gone silent. With that driver, TxMiddleware waits
// until TCP gives up.
//
// # What a handler can do
//
// The request is read in full before the handler starts, and the response is held back until it is stored. A
// slow client therefore holds no database connection and no key. Everything else works as it does in net/http,
// over HTTP/1 and HTTP/2, with these exceptions:
//
//   - Flush: Succeeds, and takes effect when the response is sent. Events cannot be streamed.
//   - Hijack: Returns http.ErrNotSupported.
//   - SetReadDeadline, EnableFullDuplex, "Expect: 100-continue", MaxBytesReader: They work, but the upload is
//     already over. To limit or extend an upload, use outer middleware.
//   - 1xx responses: Sent at once, unless an outer middleware's writer has no Unwrap method.
//
// A body is kept in memory up to 1 MiB, and all bodies share 32 MiB beyond their first 32 KiB. The rest go to
// private files in os.TempDir(), which are gone when the request ends. Make sure that folder is a writable
// disk: without one, a request that does not fit in the shared memory gets a 503. Only two key, scope, label
// or fingerprint functions at a time read a body of over 256 KiB, so they should not wait for anything
// afterwards.
//
// A response of over 4 MiB is not stored, but still reaches the first caller. Under TxMiddleware that holds up
// to 64 MiB. Under Middleware a larger one is streamed, and its key stays in progress until the client has
// read it. A stored response is in memory while it is written to or read from the database. Only four replays
// at a time read one of over 256 KiB, and one that has waited a minute for its turn gets a 503.
package idempotency
