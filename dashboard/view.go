package dashboard

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/internal/keys"
)

const (
	pageSize = 50
	// maxParameter is enough for the longest key in the longest namespace, as they are stored.
	maxParameter = 4096
)

// A view is one request, and what its template is given.
type view struct {
	name   string // the last element of the path
	query  url.Values
	redact func(string) string
	home   string // the namespace of an address that names none
	controls

	Title, Tab string
	Live       bool // the page refreshes itself
	CanWrite   bool
	Now        time.Time
	Namespaces []string
	// Next is the address of the next page of a list, if there is one.
	Next string
	// Unheard means that nothing is stored in the chosen namespace, as when it is mistyped.
	Unheard bool
	// Done says what the last action did.
	Done string

	// A template reads those of these that are its own.
	Overview *overview
	Locks    []lockRow
	Jobs     []jobRow
	Job      *jobPage
	Tasks    *tasksPage
	Requests *requestsPage
	Confirm  *confirmation
	Findings []admin.Finding
	Problem  *problem
}

func (v *view) check() error {
	if err := keys.CheckNamespace(v.Namespace()); err != nil {
		v.query = url.Values{}
		return badAddress("The %v.", err)
	}
	for name := range v.query {
		if name != "back" && len(v.Get(name)) > maxParameter {
			v.query.Del(name)
			return badAddress("The parameter %.20q is over the limit of %d bytes.", name, maxParameter)
		}
	}
	return nil
}

func badAddress(format string, args ...any) error {
	return refusal{http.StatusBadRequest, "This address is not valid", fmt.Sprintf(format, args...)}
}

// Get returns a parameter of the address.
func (v *view) Get(name string) string { return v.query.Get(name) }

// Namespace returns the chosen namespace.
func (v *view) Namespace() string { return v.Get("ns") }

// pastTheEnd reports whether the rows of a later page have all gone.
func (v *view) pastTheEnd() bool {
	rows := len(v.Locks) + len(v.Jobs)
	switch {
	case v.Job != nil:
		rows = len(v.Job.History)
	case v.Requests != nil:
		rows = len(v.Requests.List)
	case v.Tasks != nil:
		if v.Get("kinds") != "" && len(v.Tasks.Kinds) == 0 {
			return true
		}
		rows = len(v.Tasks.List)
	}
	return rows == 0 && v.Get("from") != ""
}

// NamesNamespace reports whether a form must send the namespace to stay in it.
func (v *view) NamesNamespace() bool { return v.Namespace() != "" || v.home != "" }

// offset reads a parameter that counts rows.
func (v *view) offset(name string, limit int) (int, error) {
	if v.Get(name) == "" {
		return 0, nil
	}
	n, err := strconv.Atoi(v.Get(name))
	if err != nil || n < 0 || n >= limit {
		return 0, badAddress("The parameter %q must be a number from 0 to %d.", name, limit-1)
	}
	return n, nil
}

// moment reads a parameter that is a time, or absent.
func moment(in url.Values, name string) (t time.Time, err error) {
	if text := strings.TrimSpace(in.Get(name)); text != "" {
		if t, err = time.Parse(time.RFC3339Nano, text); err != nil {
			return t, badAddress("The value of %q must be a time such as 2027-01-01T00:00:00Z.", name)
		}
	}
	return t, nil
}

// Link returns the address of a page in the same namespace, given names and values in turn.
func (v *view) Link(name string, pairs ...string) string {
	return v.address(name, url.Values{}, append([]string{"ns", v.Namespace()}, pairs...))
}

// With returns this page's address with some parameters changed.
func (v *view) With(pairs ...string) string {
	return v.address(v.name, maps.Clone(v.query), append([]string{"done", ""}, pairs...))
}

// Action returns the address of an action that leads back to this page. Keys go in the
// address because a form's field would change their line ends, and any bytes that are not UTF-8.
func (v *view) Action(name string, pairs ...string) string {
	return v.Link(name, append(pairs, "back", v.With())...)
}

// back returns the page that an action came from. Only one of our own is accepted.
func (v *view) back(fallback string, pairs ...string) string {
	path, raw, _ := strings.Cut(v.Get("back"), "?")
	name, ours := strings.CutPrefix(path, "./")
	query, err := url.ParseQuery(raw)
	if _, isScreen := screens[name]; !ours || !isScreen || err != nil {
		return v.Link(fallback, pairs...)
	}
	return v.address(name, query, pairs)
}

// Back is where to go without taking the action.
func (v *view) Back() string { return v.back(v.Tab) + v.place() }

var elementID = regexp.MustCompile(`^\w{1,32}$`)

// place is the fragment of the element that an action came from, which gets the focus again.
func (v *view) place() string {
	if !elementID.MatchString(v.Get("at")) {
		return ""
	}
	return "#" + v.Get("at")
}

// Redact prepares an error's text.
func (v *view) Redact(text string) string { return visible(v.redact(text), true) }

// Relative says how long ago or ahead t is.
func (v *view) Relative(t time.Time) string {
	switch d := t.Sub(v.Now); {
	case d.Abs() < time.Second:
		return "now"
	case d < 0:
		return span(-d.Truncate(time.Second)) + " ago"
	default:
		return "in " + span(d.Truncate(time.Second))
	}
}

func (v *view) address(name string, query url.Values, pairs []string) string {
	for i := 0; i+1 < len(pairs); i += 2 {
		query.Set(pairs[i], pairs[i+1])
		if pairs[i+1] == "" && (pairs[i] != "ns" || v.home == "") {
			query.Del(pairs[i])
		}
	}
	return strings.TrimSuffix("./"+name+"?"+query.Encode(), "?")
}

// page returns the rows from offset on, and the offset of the next page, or "".
func page[T any](rows []T, offset int) (_ []T, next string) {
	rows = rows[min(offset, len(rows)):]
	if len(rows) > pageSize {
		return rows[:pageSize], strconv.Itoa(offset + pageSize)
	}
	return rows, ""
}
