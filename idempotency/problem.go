package idempotency

import (
	"encoding/json"
	"fmt"
	"net/http"
)

const problemJSON = "application/problem+json"

// A problem is an error response of RFC 9457.
type problem struct {
	Type   string `json:"type"`
	Title  string `json:"title"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
}

func newProblem(status int, name, title, detail string) *problem {
	return &problem{"urn:sqllock:problem:" + name, title, status, detail}
}

var (
	missingKey = newProblem(http.StatusBadRequest, "missing-key", "Idempotency-Key is missing",
		"Send a unique Idempotency-Key header, and the same one with each retry.")
	malformedKey = newProblem(http.StatusBadRequest, "malformed-key", "Idempotency-Key is malformed",
		"Send one header of 1 to 255 printable ASCII characters, quoted or bare.")
	emptyScope = newProblem(http.StatusBadRequest, "empty-scope", "The caller is not identified",
		"An Idempotency-Key belongs to a caller, and this request names none.")
	unreadableBody = newProblem(http.StatusBadRequest, "unreadable-body", "The body could not be read",
		"The request was not processed. Send it again.")
	inProgress = newProblem(http.StatusConflict, "in-progress", "A request with this Idempotency-Key is in progress",
		"Send it again later for its response.")
	mismatch = newProblem(http.StatusUnprocessableEntity, "mismatch", "This Idempotency-Key was used for another request",
		"A retry must have the same method, path, query and body.")
	unknownOutcome = newProblem(http.StatusInternalServerError, "unknown-outcome", "The outcome of this request is unknown",
		"It was interrupted and may have taken effect. Find out before sending it with a new key.")
	notCommitted = newProblem(http.StatusInternalServerError, "not-committed", "The request could not be committed",
		"It is safe to send again with the same key.")
	unavailable = newProblem(http.StatusServiceUnavailable, "unavailable", "The database is unavailable",
		"It is safe to send the request again with the same key.")
)

func tooLarge(limit int64) *problem {
	return newProblem(http.StatusRequestEntityTooLarge, "request-too-large", "The body is too large", fmt.Sprintf("The limit is %d bytes.", limit))
}

func notStored(status int) *problem {
	return newProblem(http.StatusInternalServerError, "response-too-large", "The response was too large to keep",
		fmt.Sprintf("The request was processed, with status %d, and will not be processed again.", status))
}

func (p *problem) body() []byte {
	body, _ := json.Marshal(p) // strings and an integer cannot fail
	return append(body, '\n')
}

func (p *problem) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", problemJSON)
	if p == inProgress || p == unavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(p.Status)
	_, _ = w.Write(p.body())
}
