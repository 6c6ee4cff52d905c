package dashboard

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/sqldb"
)

type requestsPage struct {
	List []idempotency.Unsettled
	// Total counts those with an unknown outcome.
	Total   count
	Running count
}

// readRequests returns those that are running or unknown, the oldest first.
func readRequests(ctx context.Context, db *sqldb.DB, namespace string) (*requestsPage, error) {
	list, err := idempotency.List(ctx, db, namespace)
	p := &requestsPage{List: list}
	for _, u := range list {
		if u.Running {
			p.Running.N++
		} else {
			p.Total.N++
		}
	}
	return p, err
}

// loadRequests lists running requests only in a search, as they come and go.
func loadRequests(ctx context.Context, rd *reader, v *view) error {
	offset, err := v.offset("from", math.MaxInt32)
	if err != nil {
		return err
	}
	v.Requests, err = readRequests(ctx, rd.db, v.Namespace())
	search := keys.NewSearch(v.Get("q"))
	found, next := page(slices.DeleteFunc(v.Requests.List, func(u idempotency.Unsettled) bool {
		if search == "" {
			return u.Running
		}
		return !search.In(u.Label) && !strings.HasPrefix(u.ID, string(search))
	}), offset)
	v.Requests.List = found
	if next != "" {
		v.Next = v.With("from", next)
	}
	return err
}

func describeRequest(ctx context.Context, c *change) (err error) {
	c.Requests, err = readRequests(ctx, c.db, c.Namespace())
	c.Requests.List = slices.DeleteFunc(c.Requests.List, func(u idempotency.Unsettled) bool { return u.ID != c.Get("id") })
	switch {
	case err != nil:
		return err
	case len(c.Requests.List) == 0:
		return idempotency.ErrNotUnknown
	case c.Requests.List[0].Running:
		return idempotency.ErrInProgress
	}
	c.Seen = c.Requests.List[0].Version
	return nil
}

// A preview is a result as a retry will get it from a middleware.
type preview struct {
	idempotency.Response
	// Digest is sent back with the text, which is stored only if it is still the same.
	Digest string
}

// StatusLine is the response's status with its usual name.
func (p preview) StatusLine() string { return fmt.Sprint(p.Status, " ", http.StatusText(p.Status)) }

// Text is the body.
func (p preview) Text() string { return visible(string(p.Body), true) }

var errUnpreviewed = errors.New("the result has yet to be shown")

func settle(ctx context.Context, c *change) (string, error) {
	// A browser sends each line end as CRLF.
	result := []byte(strings.ReplaceAll(c.Form.Get("result"), "\r\n", "\n"))
	response, err := idempotency.ParseResponse(result)
	if err != nil {
		return "", err
	}
	c.Preview = &preview{response, fmt.Sprintf("%x", sha256.Sum256(result))}
	if c.Form.Get("previewed") != c.Preview.Digest {
		return "", errUnpreviewed
	}
	return c.byHand(ctx, "settled", func(g *idempotency.Guard, seen idempotency.Unsettled) error { return g.SettleIf(ctx, seen, result) })
}

func forget(ctx context.Context, c *change) (string, error) {
	return c.byHand(ctx, "forgotten", func(g *idempotency.Guard, seen idempotency.Unsettled) error { return g.ForgetIf(ctx, seen) })
}

func (c *change) byHand(ctx context.Context, done string, do func(*idempotency.Guard, idempotency.Unsettled) error) (string, error) {
	seen := idempotency.Unsettled{ID: c.Get("id"), Version: c.Seen}
	if err := describeRequest(ctx, c); err != nil { // for its label
		return "", err
	}
	g, err := idempotency.New(c.db, idempotency.WithNamespace(c.Namespace()), idempotency.WithWait(0))
	if err != nil {
		return "", err
	}
	defer g.Close(ctx)
	return "the request " + quote(cmp.Or(c.Requests.List[0].Label, seen.ID)) + " was " + done + ".", do(g, seen)
}
