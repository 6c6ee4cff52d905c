package scheduler

import (
	"context"
	"database/sql"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
)

var pollStatement = statement("poll")

// An outlook is the answer to a poll: one row, however many jobs there are.
type outlook struct {
	now         int64
	fingerprint string // changes whenever a live registration does
	// The first tick and the first pending run that are due, and the next of each.
	dueTick, nextTick, dueRun, nextRun sql.NullInt64
	firstRunning                       sql.NullInt64
	storedChanged                      bool
}

// poll asks what there is to do. While there is nothing, that is its one statement.
func (l *loop) poll(ctx context.Context) error {
	defer l.reportUnreadable(ctx)
	l.audit()
	l.mu.Lock()
	l.lookAt = time.Now().Add(pollInterval)
	rescan := l.rescan
	l.rescan = false
	l.mu.Unlock()
	floor := l.now().UnixMicro()
	for _, line := range l.lines {
		if rescan {
			line.ticks.restart()
		}
		floor = min(floor, line.ticks.floor)
	}

	after, before := keys.Namespace(l.namespace)
	return l.store.Quick(ctx, func(c *store.Conn) error {
		// Jobs are read before registrations, as an instance registers a spec before it
		// puts it in force. So a spec that was read can never overrule a newer one.
		settling, err := l.readUnsettled(ctx, c)
		defer func() { l.unsettle(settling.keys...) }() // unless settle has taken them
		if err != nil {
			return err
		}
		var o outlook
		err = c.Query(ctx, pollStatement,
			store.Into(&o.now, &o.fingerprint, &o.dueTick, &o.nextTick, &o.dueRun, &o.nextRun, &o.firstRunning, &o.storedChanged),
			after, before, floor)
		if err != nil {
			return err
		}
		setBack := !l.polled.IsZero() && l.now().Sub(fromMicros(o.now)) > clockSlack
		l.clock, l.polled = fromMicros(o.now), time.Now()
		l.expect(o)
		if err := l.followRegistrations(ctx, c, o.fingerprint); err != nil {
			return err
		}
		l.settle(&settling)
		return l.keepUp(ctx, c, o, setBack)
	})
}

// expect has the lines look for what is due, and the loop wake for what will be.
func (l *loop) expect(o outlook) {
	for _, line := range l.lines {
		line.ticks.expect(o.dueTick.Valid, o.now)
		line.runs.expect(o.dueRun.Valid, 0)
	}
	for _, next := range []sql.NullInt64{o.nextTick, o.nextRun} {
		if next.Valid {
			l.lookIn(fromMicros(next.Int64).Sub(l.now()))
		}
	}
}

func (l *loop) followRegistrations(ctx context.Context, c *store.Conn, fingerprint string) error {
	wrote, err := l.publish(ctx, c, l.clock)
	if err != nil || !wrote && fingerprint == l.seen {
		return err
	}
	changed, err := l.refresh(ctx, c, l.namespace, l.clock)
	l.unsettle(column[[]string](changed, l.jobKey)...)
	l.seen = fingerprint
	if err != nil || wrote {
		l.seen = ""
	}
	return err
}
