package dashboard

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
)

//go:embed assets templates
var files embed.FS

type asset struct {
	contentType, address string
	content              []byte
}

var assets = map[string]asset{
	"style.css": newAsset("style.css", "text/css; charset=utf-8"),
	"page.js":   newAsset("page.js", "text/javascript; charset=utf-8"),
	"icon.svg":  newAsset("icon.svg", "image/svg+xml"),
}

func newAsset(name, contentType string) asset {
	content, _ := files.ReadFile("assets/" + name) // embedded
	sum := sha256.Sum256(content)
	return asset{contentType, fmt.Sprintf("./%s?v=%x", name, sum[:6]), content}
}

func (a asset) serve(w http.ResponseWriter) {
	w.Header().Set("Content-Type", a.contentType)
	w.Header().Set("Cache-Control", "private, max-age=86400") // its address changes with it
	_, _ = w.Write(a.content)
}

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"asset":  func(name string) string { return assets[name].address },
		"label":  label,
		"words":  strings.Fields,
		"clip":   clip,
		"span":   span,
		"id":     rowID,
		"status": statusOf,
		"list":   func(items ...string) []string { return items },
		"clock":  clock,
		"exact":  exact,
	}).ParseFS(files, "templates/*.html"))
})

func exact(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

func (h *handler) render(w http.ResponseWriter, code int, name string, v *view) {
	var page bytes.Buffer
	if err := templates().ExecuteTemplate(&page, name+".html", v); err != nil {
		h.log().Error("sqllock: the dashboard could not draw a page", "page", name, "error", err)
		http.Error(w, "The page could not be drawn.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	_, _ = page.WriteTo(w) // the reader has gone
}

// A refusal is an error that is ready to show.
type refusal struct {
	code          int
	title, advice string
}

func (r refusal) Error() string { return r.title }

// A problem is what the error page shows.
type problem struct{ Title, Advice, Detail string }

// blame prepares the account of an error, and returns its HTTP status.
func (v *view) blame(err error) int {
	v.Problem = &problem{}
	r, ok := errors.AsType[refusal](err)
	if !ok {
		r, v.Problem.Detail = explain(err), strings.ReplaceAll(err.Error(), "sqllock: ", "")
	}
	v.Problem.Title, v.Problem.Advice = r.title, r.advice
	return r.code
}

func (h *handler) fail(w http.ResponseWriter, v *view, err error) {
	code := v.blame(err)
	v.Title, v.Live = v.Problem.Title, v.Live && code >= http.StatusInternalServerError
	h.render(w, code, "problem", v)
}

var errChanged = refusal{http.StatusConflict, "This has changed since it was shown", "Nothing was done. Below is what is there now."}

func explain(err error) refusal {
	switch {
	case errors.Is(err, sqldb.ErrNoSchema):
		return refusal{http.StatusServiceUnavailable, "The tables are missing", "Create them, or check that this is the right database and schema."}
	case errors.Is(err, context.DeadlineExceeded):
		return refusal{http.StatusServiceUnavailable, "The database did not answer in time", "It may be overloaded, or the connection pool may be full."}
	case errors.Is(err, lock.ErrUnavailable):
		return refusal{http.StatusServiceUnavailable, "The database cannot be reached", "Check that it is running and that it accepts this process's connections."}
	case errors.Is(err, lock.ErrInvalidKey), errors.Is(err, tasks.ErrInvalid):
		return refusal{http.StatusBadRequest, "This address is not valid", "Nothing was changed."}
	case errors.Is(err, scheduler.ErrUnknownJob):
		return errNoJob
	case errors.Is(err, scheduler.ErrRerunRefused):
		return refusal{http.StatusConflict, "This tick cannot be run again now", "Nothing was changed."}
	case errors.Is(err, tasks.ErrNotDead), errors.Is(err, tasks.ErrNotFound), errors.Is(err, idempotency.ErrNotUnknown),
		errors.Is(err, tasks.ErrPausedAgain), errors.Is(err, admin.ErrChanged), errors.Is(err, scheduler.ErrChanged):
		return errChanged
	case errors.Is(err, admin.ErrNeedsForce):
		return refusal{http.StatusConflict, "The holder's session may hold other keys", "Those would be lost too. To end it all the same, tick the box."}
	case errors.Is(err, idempotency.ErrUnreadableResponse):
		return refusal{http.StatusBadRequest, "The response cannot be read", "Nothing was stored."}
	case errors.Is(err, idempotency.ErrInProgress):
		return refusal{http.StatusConflict, "The request is still running", "Wait for it to end. Nothing was changed."}
	}
	return refusal{http.StatusInternalServerError, "That did not work", "If the cause below is not clear, run sqllock doctor."}
}
