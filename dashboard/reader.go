package dashboard

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
)

const (
	maxNamespaces = 50
	// rememberFor is how long the namespaces and the doctor's findings are reused.
	rememberFor = 30 * time.Second
)

// A turn lends its reader to one request at a time.
type turn struct{ idle chan *reader }

func newTurn(db *sqldb.DB) *turn {
	t := &turn{make(chan *reader, 1)}
	t.idle <- &reader{db: db}
	return t
}

func (t *turn) take(ctx context.Context, fn func(context.Context, *reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case rd := <-t.idle:
		defer func() { t.idle <- rd }()
		// One connection serves all the statements, and is closed at the end unless a locker keeps it.
		defer store.Of(rd.db).Use()(context.WithoutCancel(ctx))
		return fn(ctx, rd)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A reader is the way to the database, and what is kept between requests.
type reader struct {
	db       *sqldb.DB
	controls map[string]controls // by namespace
	names    remembered[[]string]
	findings remembered[[]admin.Finding]
}

// controls are those of one namespace.
type controls struct {
	jobs  *scheduler.Scheduler
	tasks *tasks.Queue
}

func (rd *reader) in(namespace string) (c controls, err error) {
	if c, ok := rd.controls[namespace]; ok {
		return c, nil
	}
	if c.jobs, err = scheduler.Manage(rd.db, namespace); err != nil {
		return c, err
	}
	if c.tasks, err = tasks.Manage(rd.db, namespace); err != nil {
		return c, err
	}
	if rd.controls == nil || len(rd.controls) > maxNamespaces {
		rd.controls = map[string]controls{}
	}
	rd.controls[namespace] = c
	return c, nil
}

func (rd *reader) namespaces(ctx context.Context) ([]string, error) {
	return rd.names.get(func() ([]string, error) { return admin.Namespaces(ctx, rd.db, maxNamespaces) })
}

// isEmpty looks at a namespace that is not among those remembered, of which there may be more.
func (rd *reader) isEmpty(ctx context.Context, v *view) (bool, error) {
	if v.Namespace() == "" || slices.Contains(v.Namespaces, v.Namespace()) {
		return false, nil
	}
	jobs, jobsErr := v.jobs.Find(ctx, scheduler.JobQuery{Limit: 1})
	kinds, kindsErr := v.tasks.Counts(ctx, 1)
	locks, _, locksErr := admin.Find(ctx, rd.db, admin.Query{Namespace: v.Namespace(), Limit: 1})
	requests, requestsErr := idempotency.List(ctx, rd.db, v.Namespace())
	return len(jobs)+len(kinds)+len(locks)+len(requests) == 0, cmp.Or(jobsErr, kindsErr, locksErr, requestsErr)
}

func (rd *reader) inspect(ctx context.Context) ([]admin.Finding, error) {
	return rd.findings.get(func() ([]admin.Finding, error) { return admin.Inspect(ctx, rd.db) })
}

type remembered[T any] struct {
	value T
	until time.Time
}

func (r *remembered[T]) get(read func() (T, error)) (_ T, err error) {
	if time.Now().After(r.until) {
		r.value, err = read()
		if err == nil {
			r.until = time.Now().Add(rememberFor)
		}
	}
	return r.value, err
}
