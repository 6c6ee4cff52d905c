package idempotency

import (
	"encoding/json"
	"fmt"
	"net/http"
)

const (
	problemJSON   = "application/problem+json"
	problemPrefix = "urn:sqllock:problem:"
)

// A ProblemKind says why a middleware answers in place of the handler.
type ProblemKind string

// The kinds of problem.
const (
	ProblemMissingKey         ProblemKind = "missing-key"
	ProblemMalformedKey       ProblemKind = "malformed-key"
	ProblemEmptyScope         ProblemKind = "empty-scope"
	ProblemUnreadableBody     ProblemKind = "unreadable-body"
	ProblemRequestTooLarge    ProblemKind = "request-too-large"
	ProblemInProgress         ProblemKind = "in-progress"
	ProblemMismatch           ProblemKind = "mismatch"
	ProblemUnknownOutcome     ProblemKind = "unknown-outcome"
	ProblemNoResponse         ProblemKind = "no-response"
	ProblemResponseTooLarge   ProblemKind = "response-too-large"
	ProblemUnreadableResponse ProblemKind = "unreadable-response"
	ProblemNotCommitted       ProblemKind = "not-committed"
	ProblemUnavailable        ProblemKind = "unavailable"
)

// A Problem is an error response of a middleware's own. See [WithErrorHandler].
type Problem struct {
	Kind   ProblemKind
	Status int
	// Title and Detail are meant for the client, and hold nothing from the request.
	Title, Detail string
	// Err is the cause, if there is one. It is meant for a log, not for the client.
	Err error
}

func newProblem(status int, kind ProblemKind, title, detail string) *Problem {
	return &Problem{Kind: kind, Status: status, Title: title, Detail: detail}
}

var (
	missingKey = newProblem(http.StatusBadRequest, ProblemMissingKey, "Idempotency-Key is missing",
		"Send a unique Idempotency-Key header, and the same one with each retry.")
	malformedKey = newProblem(http.StatusBadRequest, ProblemMalformedKey, "Idempotency-Key is malformed",
		"Send one header of 1 to 255 printable ASCII characters, quoted or bare.")
	missingCustomKey = newProblem(http.StatusBadRequest, ProblemMissingKey, "The idempotency key is missing",
		"Send a unique key, and the same one with each retry.")
	malformedCustomKey = newProblem(http.StatusBadRequest, ProblemMalformedKey, "The idempotency key is malformed",
		"Send a key of 1 to 1,024 bytes.")
	emptyScope = newProblem(http.StatusBadRequest, ProblemEmptyScope, "The caller is not identified",
		"An idempotency key belongs to a caller, and this request names none.")
	unreadableBody = newProblem(http.StatusBadRequest, ProblemUnreadableBody, "The body could not be read",
		"The request was not processed. Send it again.")
	inProgress = newProblem(http.StatusConflict, ProblemInProgress, "A request with this idempotency key is in progress",
		"Send it again later for its response.")
	mismatch = newProblem(http.StatusUnprocessableEntity, ProblemMismatch, "This idempotency key was used for another request",
		"A retry must have the same method, path, query and body.")
	unknownOutcome = newProblem(http.StatusInternalServerError, ProblemUnknownOutcome, "The outcome of this request is unknown",
		"It was interrupted and may have taken effect. Find out before sending it with a new key.")
	noResponse = newProblem(http.StatusInternalServerError, ProblemNoResponse, "The request ended without a response",
		"It had no effect. It is safe to send again with the same key.")
	unreadableResponse = newProblem(http.StatusInternalServerError, ProblemUnreadableResponse, "The stored response cannot be read",
		"The request was processed, and will not be processed again.")
	notCommitted = newProblem(http.StatusInternalServerError, ProblemNotCommitted, "The request could not be committed",
		"It is safe to send again with the same key.")
	unavailable = newProblem(http.StatusServiceUnavailable, ProblemUnavailable, "The service is unavailable",
		"It is safe to send the request again with the same key.")
)

func tooLarge(limit int64) *Problem {
	return newProblem(http.StatusRequestEntityTooLarge, ProblemRequestTooLarge, "The body is too large", fmt.Sprintf("The limit is %d bytes.", limit))
}

func notStored(status int) *Problem {
	return newProblem(http.StatusInternalServerError, ProblemResponseTooLarge, "The response was too large to keep",
		fmt.Sprintf("The request was processed, with status %d, and will not be processed again.", status))
}

func (p Problem) because(err error) *Problem {
	p.Err = err
	return &p
}

// problemBody is the form of RFC 9457.
type problemBody struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func (p Problem) body() []byte {
	body, _ := json.Marshal(problemBody{problemPrefix + string(p.Kind), p.Title, p.Status, p.Detail}) // strings and an integer cannot fail
	return append(body, '\n')
}

// ServeHTTP writes the problem as application/problem+json, as a middleware does by default.
func (p Problem) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", problemJSON)
	w.WriteHeader(p.Status)
	_, _ = w.Write(p.body())
}

// refuse answers with p, through the application's error handler if it has one.
func (x *exchange) refuse(p *Problem) {
	if p.Kind == ProblemInProgress || p.Kind == ProblemUnavailable {
		x.w.Header().Set("Retry-After", "1")
	}
	page := &errorPage{ResponseWriter: x.w, status: p.Status}
	if x.config.onProblem != nil {
		r, done := x.view(x.r.Context())
		defer done()
		x.config.onProblem(page, r, *p)
	}
	if !page.started {
		p.ServeHTTP(x.w, x.r)
	}
}

// An errorPage has the problem's status, not 200, unless it is given another.
type errorPage struct {
	http.ResponseWriter
	status  int
	started bool
}

func (e *errorPage) WriteHeader(status int) {
	e.started = e.started || status >= http.StatusOK
	e.ResponseWriter.WriteHeader(status)
}

func (e *errorPage) start() {
	if !e.started {
		e.WriteHeader(e.status)
	}
}

func (e *errorPage) Write(p []byte) (int, error) {
	e.start()
	return e.ResponseWriter.Write(p)
}

func (e *errorPage) Flush() {
	e.start()
	_ = http.NewResponseController(e.ResponseWriter).Flush()
}

func (e *errorPage) Unwrap() http.ResponseWriter { return e.ResponseWriter }
