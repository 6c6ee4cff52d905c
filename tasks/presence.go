package tasks

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/instances"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

// A presence is the row in which a loop says which kinds it handles, for [Count.Served].
type presence struct {
	key     string
	kinds   int // how many the row has
	renewed time.Time
	failed  bool
}

func newPresence(namespace string) presence {
	prefix, _ := keys.Workers(namespace)
	return presence{key: string(prefix) + rand.Text()}
}

// showPresence writes or renews the row, if that is due. No task depends on it.
func (l *loop) showPresence(ctx context.Context) {
	p, life := &l.presence, instances.Life(l.ttl)
	current := p.kinds == len(l.kinds)
	if len(l.kinds) == 0 || current && time.Since(p.renewed) < life/3 {
		return
	}
	expires := time.UnixMicro(l.now()).Add(life)
	err := l.store.Quick(ctx, func(conn *store.Conn) error {
		if current && !p.failed {
			if rows, err := instances.Renew(ctx, conn, p.key, expires); err != nil || rows > 0 {
				return err
			}
		}
		text, _ := json.Marshal(slices.Collect(maps.Keys(l.kinds))) // strings cannot fail
		return instances.Write(ctx, conn, p.key, 0, text, l.now(), expires)
	})
	if err != nil && !p.failed && l.crew.Stopping.Err() == nil {
		l.config.log().Warn("sqllock: the task queue cannot announce its kinds, so the status page will say that they have no instance", "error", err)
	}
	p.kinds, p.renewed, p.failed = len(l.kinds), time.Now(), err != nil
}

// servedKinds returns the kinds that the live instances of the namespace handle.
func (q *Queue) servedKinds(ctx context.Context, conn *store.Conn, now time.Time) (map[string]bool, error) {
	after, before := keys.Workers(q.namespace)
	live, err := instances.Live(ctx, conn, after, before, now)
	if err != nil {
		return nil, err
	}
	served := map[string]bool{}
	for row := range live {
		text, err := instances.Read(ctx, conn, row)
		if err != nil {
			return nil, err
		}
		var kinds []string
		if err := json.Unmarshal(text, &kinds); err != nil {
			return nil, fmt.Errorf("sqllock: a worker's row in sqllock_schedulers cannot be read: %w", err)
		}
		for _, kind := range kinds {
			served[kind] = true
		}
	}
	return served, nil
}

// abandoned returns the rows of a queue's running tasks whose instance has no lease.
func abandoned(ctx context.Context, db store.Querier, stored string) (rows []string, err error) {
	err = db.Query(ctx, orphans, func(scan store.Scan) error {
		var row string
		var text []byte
		var number int64
		err := scan(&text, &row, &text, &number, &number, &text, &number)
		rows = append(rows, row)
		return err
	}, stmt.Bytes{stored})
	return rows, err
}
