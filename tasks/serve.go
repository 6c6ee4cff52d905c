package tasks

// This is the part of the loop that decides when a lane needs an exchange, and makes it.

import (
	"context"
	"time"
)

// nextExchange returns how long it is until the lane needs an exchange, as far as is known.
func (l *loop) nextExchange(n *lane) time.Duration {
	wait := time.Duration(min(l.firstDue(n)-l.now(), pollInterval.Microseconds())) * time.Microsecond
	mayStart := func() bool {
		capacity, _ := l.capacity(n)
		return capacity > 0 && !n.full
	}
	switch ahead := l.countAhead(n); {
	case ahead > l.wantAhead(n, n.running)/2: // a later exchange will do more at once
		wait = mergeGap - time.Since(n.exchanged)
	case len(n.ended) > 0, n.requested && mayStart():
		wait = 0
	case n.requested:
		wait = mergeGap - time.Since(n.exchanged)
	case wait <= 0 && !mayStart():
		wait = pollInterval
	}
	return max(wait, time.Until(n.blockedTo))
}

// firstDue is when a task of the lane can start, or never.
func (l *loop) firstDue(n *lane) int64 {
	if l.trial {
		return max(n.due, n.notBefore)
	}
	return max(min(n.due, n.suspectDue), n.notBefore)
}

func (l *loop) sleep() time.Duration {
	wait := time.Until(l.pollAt)
	for _, n := range lanesOf(l.awake) {
		wait = min(wait, l.nextExchange(n))
	}
	return wait
}

// serve makes the lane's exchange if it needs one, and runs what that has started.
func (l *loop) serve(ctx context.Context, n *lane) error {
	stopping := l.crew.Stopping.Err() != nil
	l.serveAhead(n)
	if l.nextExchange(n) > 0 || stopping && len(n.ended) == 0 {
		return nil
	}
	x := &exchange{queue: n.queue, changes: column[[]*change](n.ended, (*attempt).end)}
	if !stopping {
		if _, err := l.live(ctx); err != nil {
			return err
		}
		x.search = l.searchIn(n)
	}
	if err := l.exchange(ctx, x); err != nil {
		n.ended = append(n.ended, x.started...) // they may have been claimed, so the next exchange gives them back
		return err
	}

	var left []*attempt
	for i, a := range n.ended {
		if !x.changes[i].done {
			left = append(left, a)
			continue
		}
		l.unrecorded.Delete(a.owner)
		if a.outcome != "" && !a.applied && l.life.holds(a.owner) {
			a.outcome, a.failure = Succeeded, nil // nobody took it over, so its commit ended it, whatever the reply
		}
		l.report(a)
	}
	n.ended = left
	if x.search != nil {
		l.learn(n, x)
		l.dispatch(n, x.started, x.search.workers)
	}
	if len(x.started) > 0 {
		l.endTurn(n)
	}
	return nil
}

func (l *loop) searchIn(n *lane) *search {
	workers, alone := l.capacity(n)
	workers = min(workers, maxSearch, n.rate.burst())
	capacity := workers + max(l.wantAhead(n, n.running+workers)-l.countAhead(n), 0)
	s := &search{handler: n.handler, from: n.from, requests: max(capacity, minSearch), capacity: capacity, workers: workers,
		nextOwner: l.life.nextOwner, buried: n.buried, alone: alone, census: n.census}
	if !l.trial && workers > 0 {
		s.suspects = 1
	}
	return s
}

// learn takes in what an exchange has seen of its lane.
func (l *loop) learn(n *lane, x *exchange) {
	l.setClock(x.now)
	s, settings := x.search, x.states[n.queue.settings()]
	n.from, n.requested, n.full, n.census, n.exchanged = s.from, s.moreRequests, s.full, s.census, time.Now()
	n.buried, n.paused = s.moreRequests && len(x.started) < s.capacity, settings.Paused
	n.quick = n.quick && !s.metCrashed
	if n.rate.interval > 0 {
		n.notBefore = settings.NotBefore
	}
	if !s.moreDue {
		n.due = never // until the next poll, which follows soon
	}
	if s.suspects > 0 {
		n.suspectDue = never
	}
	waitingNow := 0
	for _, st := range x.states {
		if st.due() <= x.now {
			waitingNow++
		}
		if st.phase() == suspect {
			n.suspectDue = min(n.suspectDue, st.due())
		} else {
			n.due, n.from.due = min(n.due, st.due()), min(n.from.due, st.due())
		}
	}
	if s.capacity > 0 {
		n.backlog = waitingNow > 1
	}
	n.progressed = len(x.started)+len(x.merged)+len(x.changes) > 0
	if n.progressed || !s.full && len(x.unreadable) == 0 {
		l.expectMore()
	}
}
