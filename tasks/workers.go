package tasks

// Few transactions may be open at once, and an exchange takes longer than a quick one. So
// for a backlog of those, an exchange claims more tasks than there are workers, and a worker
// that has ended one goes on to the next. A task that no worker reaches soon is given back.

import (
	"cmp"
	"errors"
	"time"

	"github.com/sqllock/sqllock/internal/work"
)

const (
	// aheadLife bounds how long a claimed task waits for a worker, and how long a worker goes on to others.
	aheadLife = 500 * time.Millisecond
	maxAhead  = 256
)

// wantAhead is how many claimed tasks would keep so many of a lane's workers busy for half of aheadLife.
func (l *loop) wantAhead(n *lane, workers int) int {
	if n.inTx == nil || !n.quick || n.limit > 0 || n.rate.interval > 0 || n.full {
		return 0
	}
	each := int(aheadLife / 2 / max(n.usualRun, time.Millisecond))
	return min(each*workers, maxAhead)
}

func (l *loop) countAhead(n *lane) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(n.ahead)
}

// dispatch gives a worker to each of so many attempts, and leaves the others to wait for one.
func (l *loop) dispatch(n *lane, started []*attempt, workers int) {
	now := time.Now()
	for _, a := range started {
		a.of, a.under, a.claimed = n, l.life, now
		l.trial = l.trial || a.suspect
		l.unrecorded.Store(a.owner, nil)
	}
	workers = min(workers, len(started))
	l.mu.Lock()
	n.ahead = append(n.ahead, started[workers:]...)
	l.mu.Unlock()
	for _, a := range started[:workers] {
		l.launch(a)
	}
}

// serveAhead gives the lane's waiting attempts any free workers, or gives them back.
func (l *loop) serveAhead(n *lane) {
	if l.countAhead(n) == 0 {
		return
	}
	free, _ := l.capacity(n)
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(n.ahead) > 0 {
		switch a := n.ahead[0]; {
		case !l.mayStart(a) || n.paused:
			n.ended, n.quick = append(n.ended, a), false // so that it is not claimed ahead again
		case free > 0:
			free--
			l.launch(a)
		default:
			return
		}
		n.ahead = n.ahead[1:]
	}
}

func (l *loop) mayStart(a *attempt) bool {
	return l.crew.Stopping.Err() == nil && time.Since(a.claimed) < aheadLife
}

func (l *loop) launch(a *attempt) {
	a.of.running++
	l.crew.Go(func() {
		for until := time.Now().Add(aheadLife); a != nil; a = l.finish(a, until) {
			l.run(a)
		}
	})
}

// finish hands an attempt to the loop, and returns its worker's next, if any.
func (l *loop) finish(a *attempt, until time.Time) (next *attempt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if n := a.of; len(n.ahead) > 0 && l.mayStart(n.ahead[0]) && time.Now().Before(until) {
		next, n.ahead = n.ahead[0], n.ahead[1:]
	}
	a.freesWorker = next == nil
	l.finished = append(l.finished, a)
	select {
	case l.ended <- struct{}{}:
	default:
	}
	return next
}

// collect takes in the attempts that have ended, and frees their workers.
func (l *loop) collect() {
	l.mu.Lock()
	finished := l.finished
	l.finished = nil
	l.mu.Unlock()
	for _, a := range finished {
		if a.freesWorker {
			a.of.running--
		}
		a.of.quick, a.of.usualRun = a.took < quickRun, (7*cmp.Or(a.of.usualRun, a.took)+a.took)/8
		l.trial = l.trial && !a.suspect
		if errors.Is(a.failure, work.ErrAbandoned) {
			l.crew.Stop(a.failure)
		}
		if a.undecided {
			l.unrecorded.Delete(a.owner)
		} else {
			a.of.ended = append(a.of.ended, a)
		}
	}
}
