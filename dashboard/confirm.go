package dashboard

// A list has only links, and every change is made from a page that shows its one subject.
// So no click can land on a row that has moved. That page sends back the version of what it
// showed, and the change is refused if the subject no longer has it.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/sqllock/sqllock/sqldb"
)

// maxForm bounds a POST, and so the result that settle takes.
const maxForm = 1 << 20

// An action changes something.
type action struct {
	tab string
	// Subject names the parameters that say what it acts on.
	Subject []string
	// An action with a Warning cannot be undone.
	Button, Question, Warning string
	// describe reads what the confirmation shows besides the subject, and sets its version.
	describe func(context.Context, *change) error
	// run returns what it has done, as a sentence that stays true.
	run func(context.Context, *change) (string, error)
}

// A confirmation is the page that asks before an action.
type confirmation struct {
	action
	Name string
	// Seen is the version of what is shown. Without one there is nothing to confirm.
	Seen string
	// Form has what was typed.
	Form url.Values

	NeedsForce bool
	Ticks      []time.Time
	Preview    *preview
}

// A change is one action being described or taken.
type change struct {
	*view
	*confirmation
	db *sqldb.DB
}

// act asks for confirmation, or takes the action and leads back to where it came from.
func (h *handler) act(w http.ResponseWriter, r *http.Request, v *view, a action) {
	v.Tab = a.tab
	r.Body = http.MaxBytesReader(w, r.Body, maxForm)
	if err := h.admit(r, v, a); err != nil {
		h.fail(w, v, err)
		return
	}
	v.Confirm = &confirmation{action: a, Name: v.name, Seen: r.PostForm.Get("seen"), Form: r.PostForm}
	switch {
	case r.Method != http.MethodPost:
		h.confirm(w, r, v, http.StatusOK)
		return
	case v.Confirm.Seen == "":
		h.confirm(w, r, v, http.StatusPreconditionRequired)
		return
	}

	var done string
	// A change that has begun is finished and logged, though the browser has left.
	err := h.changes.with(context.WithoutCancel(r.Context()), v, func(ctx context.Context, c *change) (err error) {
		done, err = a.run(ctx, c)
		return err
	})
	if errors.Is(err, errUnpreviewed) {
		h.confirm(w, r, v, http.StatusOK)
		return
	}
	h.logChange(r, v, err)
	switch {
	case err != nil:
		h.confirm(w, r, v, v.blame(err))
	case v.Findings != nil:
		v.Title = "Doctor"
		h.render(w, http.StatusOK, "doctor", v)
	default:
		leaveNotice(w, fmt.Sprintf("At %s, %s", time.Now().UTC().Format("15:04:05 MST"), done))
		redirect(w, v.back(a.tab, "done", v.name)+v.place())
	}
}

func (t *turn) with(ctx context.Context, v *view, fn func(context.Context, *change) error) error {
	return t.take(ctx, func(ctx context.Context, rd *reader) (err error) {
		if v.controls, err = rd.in(v.Namespace()); err != nil {
			return err
		}
		return fn(ctx, &change{v, v.Confirm, rd.db})
	})
}

func (h *handler) logChange(r *http.Request, v *view, err error) {
	log := h.log().With("action", v.name, "namespace", v.Namespace(), "user", h.user(r), "address", r.RemoteAddr)
	for _, name := range v.Confirm.Subject {
		log = log.With(name, v.Get(name))
	}
	for _, name := range []string{"force", "first", "last"} {
		if r.PostForm.Has(name) {
			log = log.With(name, r.PostForm.Get(name))
		}
	}
	if err != nil {
		log.Warn("sqllock: a change from the dashboard failed", "error", err)
		return
	}
	log.Info("sqllock: a change was made from the dashboard")
}

func (h *handler) admit(r *http.Request, v *view, a action) error {
	if !v.CanWrite {
		return refusal{http.StatusForbidden, "You may only read", "Changes need write access. With sqllock ui, pass --write."}
	}
	if err := h.origins.Check(r); err != nil {
		h.log().Warn("sqllock: the dashboard refused a change from another site", "action", v.name, "address", r.RemoteAddr)
		return refusal{http.StatusForbidden, "The request came from another site", "Nothing was changed."}
	}
	for _, name := range a.Subject {
		if v.Get(name) == "" {
			return badAddress("The parameter %q is missing.", name)
		}
	}
	if err := r.ParseForm(); err != nil {
		return refusal{http.StatusBadRequest, "The form could not be read", fmt.Sprintf("It must be URL-encoded, and at most %d bytes.", maxForm)}
	}
	return nil
}

// confirm shows the subject as it is now, with any refusal and what was typed.
func (h *handler) confirm(w http.ResponseWriter, r *http.Request, v *view, code int) {
	c := v.Confirm
	sent := c.Seen
	c.Seen = ""
	if err := h.pages.with(r.Context(), v, c.describe); err != nil {
		c.Seen = ""
		if v.Problem == nil {
			code = v.blame(err)
		}
	}
	// A preview must not carry a confirmation over to a later attempt unremarked.
	if v.Problem == nil && c.Preview != nil && sent != c.Seen {
		code = v.blame(errChanged)
	}
	v.Title = c.Question
	h.render(w, code, "confirm", v)
}
