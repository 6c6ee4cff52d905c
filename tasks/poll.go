package tasks

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	heads  = statement("heads")
	listen = statement("listen", dialect.Notifications)
)

const (
	// After any activity polls are pollGap apart, and then slow down to pollInterval.
	pollGap, pollInterval = 10 * time.Millisecond, time.Second
	// rewindShare keeps polls from the very start of each index to a twentieth of the time.
	// They are slow while an old snapshot keeps the entries of finished work.
	rewindShare = 20
	// pollLanes is the most lanes in one statement.
	pollLanes = 128
	// fewKinds is as many as each poll asks about. With more, those that are idle are left to the rewinds.
	fewKinds = 16
)

// A poller knows when to ask the database what there is to do.
type poller struct {
	clock   int64 // the database's, as of clocked
	clocked time.Time

	polled, polledAll, pollAt, rewindAt, takeOverAt time.Time
	gap                                             time.Duration
	queried                                         time.Duration // the time that the last rewind took in the server
	takingOver                                      atomic.Bool
	othersRun                                       bool // some task was running at the last poll
}

func (p *poller) setClock(now int64) { p.clock, p.clocked = now, time.Now() }

// now is never ahead of the database, as its clock was read before clocked.
func (p *poller) now() int64 { return p.clock + time.Since(p.clocked).Microseconds() }

// expectMore has the next polls come quickly.
func (p *poller) expectMore() {
	p.gap = pollGap
	if time.Until(p.pollAt) > pollGap {
		p.pollAt = time.Now().Add(pollGap)
	}
}

// pollSoon polls at once, unless the last poll was just now.
func (p *poller) pollSoon() {
	p.gap = pollGap
	if p.pollAt.Sub(p.polled) > pollGap {
		p.pollAt = p.polled.Add(pollGap)
	}
}

// poll finds the first request and the first waiting task of each kind.
func (l *loop) poll(ctx context.Context) error {
	l.learnKinds()
	l.touched.Range(func(name, _ any) bool {
		l.touched.Delete(name)
		if k := l.kinds[name.(string)]; k != nil {
			l.wakeKind(k)
			k.lanes[0].exchanged = time.Now() // it stays awake, as the request may have yet to commit
		}
		return true
	})
	began := time.Now()
	rewind := !began.Before(l.rewindAt)
	everyKind := rewind || len(l.all) <= fewKinds || began.Sub(l.polledAll) >= pollInterval
	lanes := lanesOf(l.awake)
	if everyKind {
		lanes = lanesOf(l.all)
	}
	if len(l.all) == 0 { // missing tables are still to be reported
		lanes = []*lane{{}}
	}
	l.othersRun = false
	var queried time.Duration
	for chunk := range slices.Chunk(lanes, pollLanes) {
		took, err := l.pollSome(ctx, chunk, rewind)
		if err != nil {
			return err
		}
		queried += took
	}
	l.polled = time.Now()
	if rewind {
		l.queried, l.rewindAt = queried, began.Add(rewindShare*queried)
	}
	if everyKind {
		l.polledAll = l.polled
		l.review(l.clock)
	}
	l.gap = max(l.gap, pollGap)
	l.pollAt, l.gap = l.polled.Add(l.gap), min(3*l.gap, pollInterval)

	if l.othersRun && !l.polled.Before(l.takeOverAt) && l.takingOver.CompareAndSwap(false, true) {
		l.takeOverAt = l.polled.Add(max(min(l.ttl/8, pollInterval), rewindShare*l.queried))
		queues := column[[]queue](lanesOf(l.all), func(n *lane) queue { return n.queue })
		l.crew.Go(func() {
			defer l.takingOver.Store(false)
			if err := l.takeOver(l.crew.Stopping, queues); err != nil && l.crew.Stopping.Err() == nil {
				l.config.log().Warn("sqllock: the tasks of a dead instance could not be taken over yet", "error", err)
			}
		})
	}
	return nil
}

func (l *loop) pollSome(ctx context.Context, lanes []*lane, rewind bool) (took time.Duration, err error) {
	from := column[[]cursor](lanes, func(n *lane) cursor { return n.from })
	if rewind {
		clear(from)
	}
	var now int64
	var found string
	err = l.store.Quick(ctx, func(conn *store.Conn) error {
		defer func(began time.Time) { took = time.Since(began) }(time.Now())
		return conn.Query(ctx, heads, store.Into(&now, &found),
			column[stmt.Bytes](lanes, func(n *lane) string { return n.queue.stored }),
			column[stmt.Ints](from, func(c cursor) int64 { return c.request }),
			column[stmt.Ints](from, func(c cursor) int64 { return c.due }), rewind)
	})
	if err != nil {
		return 0, err
	}
	l.setClock(now)
	// There are four numbers for each lane, and -1 stands for none.
	fields := strings.Split(found, ",")
	for i, n := range lanes {
		var first [4]int64
		for j := range first {
			if first[j], err = strconv.ParseInt(fields[4*i+j], 10, 64); err != nil {
				return 0, fmt.Errorf("sqllock: read the head of a task queue: %w", err)
			} else if first[j] < 0 {
				first[j] = never
			}
		}
		n.requested, n.due, n.suspectDue, n.full = first[0] != never, first[1], first[2], false
		if n.requested {
			n.from.request = first[0]
		}
		n.from.due, n.backlog = min(n.due, now), n.backlog && n.due <= now
		l.othersRun = l.othersRun || first[3] != never
	}
	return took, nil
}

// listen wakes the loop when any process enqueues, where the server can tell it.
// Polls find the same requests, only later.
func (l *loop) listen() {
	if !listen.In(l.store.Dialect()) {
		return
	}
	for ctx := l.crew.Stopping; ctx.Err() == nil; _ = pause.For(ctx, pause.Jitter(4*pollInterval)) {
		if errors.Is(l.store.Listen(ctx, listen, l.nudge), errors.ErrUnsupported) {
			return
		}
	}
}
