package dashboard

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/sqldb"
)

// Access is what a request may do.
type Access int

// The kinds of access. Any other value counts as None.
const (
	None  Access = iota // every request is refused
	Read                // sees the pages of every namespace
	Write               // also releases locks, and controls jobs, tasks and requests
)

// An Option configures the handler.
type Option func(*handler)

// WithLogger sets where changes are logged. The default is the database handle's logger.
func WithLogger(l *slog.Logger) Option { return func(h *handler) { h.logger = l } }

// WithUser names the caller in the log of changes. The default is the user of basic authentication, if any.
func WithUser(name func(*http.Request) string) Option { return func(h *handler) { h.user = name } }

// WithRedaction passes each error text, and each of the doctor's findings, through redact before it is shown.
func WithRedaction(redact func(string) string) Option { return func(h *handler) { h.redact = redact } }

// WithNamespace sets the namespace that is shown when the address names none. Readers can still choose any other.
func WithNamespace(name string) Option { return func(h *handler) { h.namespace = name } }

// patience bounds a request's use of the database, including the wait for its turn.
const patience = pause.Silent

const policy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

type handler struct {
	db        *sqldb.DB
	authorize func(*http.Request) Access
	logger    *slog.Logger
	user      func(*http.Request) string
	redact    func(string) string
	namespace string
	origins   http.CrossOriginProtection

	// Pages take turns, and so do changes. Each has its own reader, which only the turn's holder uses.
	pages, changes *turn
}

// For returns the status page of a client, which opens on its namespace.
//
//	mux.Handle("/sqllock/", dashboard.For(client, authorize))
//
// authorize is asked about every request. For panics if that is nil, or an option is invalid.
func For(client *sqllock.Client, authorize func(*http.Request) Access, opts ...Option) http.Handler {
	page, err := New(client.DB, authorize, opts...)
	if err != nil {
		panic(err)
	}
	return page
}

// New returns the status page of db. authorize is asked about every request.
func New(db *sqldb.DB, authorize func(*http.Request) Access, opts ...Option) (http.Handler, error) {
	if err := store.Of(db).Require("the dashboard", 2); err != nil {
		return nil, err
	}
	if authorize == nil {
		return nil, errors.New("sqllock: dashboard.New needs a function that says who may read and who may write")
	}
	h := &handler{db: db, namespace: store.Of(db).Options().Namespace, authorize: authorize, pages: newTurn(db), changes: newTurn(db)}
	for _, o := range opts {
		o(h)
	}
	if err := keys.CheckNamespace(h.namespace); err != nil {
		return nil, fmt.Errorf("sqllock: %w", err)
	}
	if h.user == nil {
		h.user = func(r *http.Request) string { name, _, _ := r.BasicAuth(); return name }
	}
	if h.redact == nil {
		h.redact = func(text string) string { return text }
	}
	return h, nil
}

func (h *handler) log() *slog.Logger {
	if h.logger == nil {
		return store.Of(h.db).Logger()
	}
	return h.logger
}

// A screen reads what one page shows.
type screen struct {
	title, tab string
	load       func(context.Context, *reader, *view) error
}

// screens are by the last element of the path. Every address is at one level and every
// link is relative, so the handler need not know its prefix.
var screens = map[string]screen{
	"":         {"Overview", "", loadOverview},
	"locks":    {"Locks", "locks", loadLocks},
	"jobs":     {"Jobs", "jobs", loadJobs},
	"job":      {"Job", "jobs", loadJob},
	"tasks":    {"Tasks", "tasks", loadTasks},
	"requests": {"Requests", "requests", loadRequests},
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", policy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")

	access := h.authorize(r)
	if access != Read && access != Write {
		http.Error(w, "You have no access to this page.", http.StatusForbidden)
		return
	}
	// The prefix has been stripped, and had no final slash, which relative links need.
	if asked, _, _ := strings.Cut(r.RequestURI, "?"); r.URL.Path == "" && asked != "" && !strings.HasSuffix(asked, "/") {
		redirect(w, strings.TrimSuffix("./"+lastElement(asked)+"/?"+r.URL.RawQuery, "?"))
		return
	}

	v := &view{name: lastElement(r.URL.Path), query: r.URL.Query(), CanWrite: access == Write, Now: time.Now().UTC(), redact: h.redact, home: h.namespace}
	if h.namespace != "" && !v.query.Has("ns") {
		v.query.Set("ns", h.namespace)
	}
	s, isScreen := screens[v.name]
	a, isAction := actions[v.name]
	file, isAsset := assets[v.name]
	switch err := v.check(); {
	case !isScreen && !isAction && !isAsset:
		h.fail(w, v, refusal{http.StatusNotFound, "There is no such page", "Check the address, or choose a page above."})
	case r.Method != http.MethodGet && r.Method != http.MethodHead && (r.Method != http.MethodPost || !isAction):
		header.Set("Allow", "GET, HEAD")
		if isAction {
			header.Set("Allow", "GET, HEAD, POST")
		}
		h.fail(w, v, refusal{http.StatusMethodNotAllowed, "This page does not take that method", "Nothing was changed."})
	case isAsset:
		file.serve(w)
	case err != nil:
		h.fail(w, v, err)
	case isAction:
		h.act(w, r, v, a)
	default:
		h.show(w, r, v, s)
	}
}

func (h *handler) show(w http.ResponseWriter, r *http.Request, v *view, s screen) {
	v.Title, v.Tab, v.Live = s.title, s.tab, true
	err := h.pages.take(r.Context(), func(ctx context.Context, rd *reader) (err error) {
		if v.Namespaces, err = rd.namespaces(ctx); err != nil {
			return err
		}
		if v.controls, err = rd.in(v.Namespace()); err != nil {
			return err
		}
		empty, err := rd.isEmpty(ctx, v)
		if err != nil {
			return err
		}
		v.Unheard = empty
		return s.load(ctx, rd, v)
	})
	if err != nil {
		h.fail(w, v, err)
		return
	}
	if v.pastTheEnd() { // an empty page would look like an empty list
		redirect(w, v.With("from", "", "kinds", ""))
		return
	}
	v.Done = takeNotice(w, r, v)
	h.render(w, http.StatusOK, strings.ToLower(s.title), v)
}

func lastElement(path string) string { return path[strings.LastIndexByte(path, '/')+1:] }

// redirect keeps the address relative, which http.Redirect would not.
func redirect(w http.ResponseWriter, to string) {
	w.Header().Set("Location", to)
	w.WriteHeader(http.StatusSeeOther)
}
