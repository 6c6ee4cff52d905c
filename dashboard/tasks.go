package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/tasks"
)

const (
	// maxTasks is as far as the tasks of one kind and state are counted and listed.
	maxTasks = 1000
	// behindAfter is how long a task waits for a worker before its kind needs attention.
	behindAfter = time.Minute
	// bulkPatience bounds an action on all the dead tasks of a kind.
	bulkPatience = 5 * time.Minute
)

type kindRow struct {
	Kind                                       string
	Waiting, Delayed, Running, Dead, Abandoned count
	Oldest                                     time.Duration
	Behind, Paused, Served                     bool
}

func readKinds(ctx context.Context, q *tasks.Queue) (rows []kindRow, err error) {
	counts, err := q.Counts(ctx, maxTasks)
	for _, c := range counts {
		capped := func(n int) count { return count{n, c.Capped && n == maxTasks} }
		row := kindRow{
			Kind: c.Kind, Oldest: c.Oldest, Behind: c.Oldest >= behindAfter, Paused: c.Paused, Served: c.Served,
			Waiting: capped(c.Waiting), Delayed: capped(c.Delayed), Running: capped(c.Running), Dead: capped(c.Dead), Abandoned: capped(c.Abandoned),
		}
		if c.Capped && max(c.Waiting, c.Delayed, c.Running, c.Dead) < maxTasks {
			row.Waiting.More = true // there are requests beyond those that were counted
		}
		rows = append(rows, row)
	}
	return rows, err
}

type tasksPage struct {
	Kinds     []kindRow
	MoreKinds string // an address
	State     string // empty for a search
	List      []tasks.Info
	// Cut means that there are more tasks than the pages reach.
	Cut bool
}

func loadTasks(ctx context.Context, _ *reader, v *view) error {
	firstKind, err := v.offset("kinds", math.MaxInt32)
	if err != nil {
		return err
	}
	p := &tasksPage{State: cmp.Or(v.Get("state"), string(tasks.Dead))}
	if strings.TrimSpace(v.Get("q")) != "" {
		err = p.search(ctx, v)
	} else {
		err = p.list(ctx, v)
	}
	if err != nil {
		return err
	}
	kinds, err := readKinds(ctx, v.tasks)
	kinds, next := page(kinds, firstKind)
	p.Kinds, v.Tasks = kinds, p
	if next != "" {
		p.MoreKinds = v.With("kinds", next)
	}
	return err
}

func (p *tasksPage) search(ctx context.Context, v *view) error {
	found, complete, err := v.tasks.Search(ctx, v.Get("kind"), v.Get("q"), pageSize)
	p.State, p.List, p.Cut = "", found, !complete
	return err
}

func (p *tasksPage) list(ctx context.Context, v *view) error {
	// A page across kinds reads that far into each of them, so only the first is offered.
	reach := pageSize
	if v.Get("kind") != "" {
		reach = maxTasks
	}
	offset, err := v.offset("from", reach)
	if err != nil {
		return err
	}
	p.List, err = v.tasks.List(ctx, tasks.Query{Kind: v.Get("kind"), State: tasks.State(p.State), Offset: offset, Limit: pageSize + 1})
	if len(p.List) > pageSize {
		p.List, p.Cut = p.List[:pageSize], offset+pageSize >= reach
		if !p.Cut {
			v.Next = v.With("from", strconv.Itoa(offset+pageSize))
		}
	}
	return err
}

func describeTask(ctx context.Context, c *change) error {
	info, err := c.tasks.Get(ctx, c.Get("kind"), c.Get("key"))
	if err != nil {
		return err
	}
	c.Tasks = &tasksPage{List: []tasks.Info{info}}
	if info.State != tasks.Dead {
		return errChanged
	}
	c.Seen = exact(info.Time)
	return nil
}

func onTask(do func(*tasks.Queue, context.Context, tasks.Info) error, done string) func(context.Context, *change) (string, error) {
	return func(ctx context.Context, c *change) (string, error) {
		died, err := c.seenTime()
		if err != nil {
			return "", err
		}
		seen := tasks.Info{Kind: c.Get("kind"), Key: c.Get("key"), Time: died}
		return "the task " + c.named("key") + " of kind " + c.named("kind") + " was " + done + ".", do(c.tasks, ctx, seen)
	}
}

// describeKind has the database's time as its version, so that later deaths are left alone.
func describeKind(ctx context.Context, c *change) error {
	err := store.Of(c.db).Run(ctx, func(conn *store.Conn) error {
		now, err := store.Now(ctx, conn)
		c.Seen = exact(now)
		return err
	})
	if err != nil {
		return err
	}
	kinds, err := readKinds(ctx, c.tasks)
	c.Tasks = &tasksPage{Kinds: slices.DeleteFunc(kinds, func(k kindRow) bool { return k.Kind != c.Get("kind") })}
	return err
}

var errNoneDead = refusal{http.StatusConflict, "There is nothing left to do", "None of the tasks that were shown is dead any more."}

func describeDead(ctx context.Context, c *change) error {
	if err := describeKind(ctx, c); err != nil {
		return err
	}
	if len(c.Tasks.Kinds) == 0 || c.Tasks.Kinds[0].Dead.N == 0 {
		return errNoneDead
	}
	return nil
}

func onDead(do func(*tasks.Queue, context.Context, string, ...tasks.Bound) (int, error), done string) func(context.Context, *change) (string, error) {
	return func(ctx context.Context, c *change) (string, error) {
		shown, err := c.seenTime()
		if err != nil {
			return "", err
		}
		// So many can take longer than a page may.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), bulkPatience)
		defer cancel()
		n, err := do(c.tasks, ctx, c.Get("kind"), tasks.AsOf(shown))
		switch {
		case err != nil:
			return "", fmt.Errorf("after %d were %s: %w", n, done, err)
		case n == 0:
			return "", errNoneDead
		}
		return fmt.Sprintf("%v of the dead tasks of kind %s were %s.", count{N: n}, c.named("kind"), done), nil
	}
}
