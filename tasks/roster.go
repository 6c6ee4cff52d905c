package tasks

import (
	"maps"
	"slices"
	"time"
)

// stayAwake is how long a kind is attended to after its last exchange, and before its next task.
const stayAwake = 5 * time.Second

// A kind is what the loop knows of one. It may be stale, which costs a wasted exchange
// or a wait for the next poll.
type kind struct {
	*handler
	lanes    [2]*lane // the one whose turn it is first
	running  int      // workers
	usualRun time.Duration
	// notBefore is the next start that its rate allows.
	notBefore int64
	census    census
	// quick means that its last task took less than quickRun.
	quick, paused, isAwake bool
}

// A lane is one of a kind's two queues.
type lane struct {
	*kind
	queue queue
	ended []*attempt // and yet to be recorded
	ahead []*attempt // claimed, and waiting for a worker; under loop.mu

	from            cursor
	due, suspectDue int64 // of its first waiting task, and its first suspect
	requested       bool  // it has requests to merge
	// These are of its last exchange.
	full       bool // it is paused, or the cluster limit was reached
	buried     bool // more requests were left, and workers too
	backlog    bool // several due tasks were left
	progressed bool

	exchanged, blockedTo time.Time
}

// A roster has the loop's kinds. Only those that are awake take its time.
type roster struct {
	kinds         map[string]*kind
	all           []*kind
	awake         []*kind // the one whose turn it is first
	transactional int     // how many of all are
}

// learnKinds takes in the handlers that have been added.
func (l *loop) learnKinds() {
	l.Queue.mu.Lock()
	handlers := l.handlers
	l.Queue.mu.Unlock()
	if len(handlers) == len(l.all) {
		return
	}
	if l.kinds == nil {
		l.kinds = map[string]*kind{}
	}
	for _, name := range slices.Sorted(maps.Keys(handlers)) {
		if l.kinds[name] != nil {
			continue
		}
		k := &kind{handler: handlers[name], isAwake: true}
		for i, q := range l.queueOf(name).andTwin() {
			k.lanes[i] = &lane{kind: k, queue: q, due: never, suspectDue: never}
		}
		l.kinds[name], l.all, l.awake = k, append(l.all, k), append(l.awake, k)
		if k.inTx != nil {
			l.transactional++
		}
	}
}

// wakeKind gives a kind that has been idle the first turn.
func (r *roster) wakeKind(k *kind) {
	if !k.isAwake {
		k.isAwake, r.awake = true, slices.Insert(r.awake, 0, k)
	}
}

// review wakes the kinds that have something to do, after a poll of them all, and lets the others rest.
func (r *roster) review(now int64) {
	busy := func(n *lane) bool {
		return n.requested || len(n.ended) > 0 || min(n.due, n.suspectDue)-now < stayAwake.Microseconds() || time.Since(n.exchanged) < stayAwake
	}
	for _, k := range r.all {
		if k.running > 0 || busy(k.lanes[0]) || busy(k.lanes[1]) {
			r.wakeKind(k)
		} else {
			k.isAwake = false
		}
	}
	r.awake = slices.DeleteFunc(r.awake, func(k *kind) bool { return !k.isAwake })
}

// endTurn puts a lane that has started tasks behind the others.
func (r *roster) endTurn(n *lane) {
	if n.lanes[0] == n {
		slices.Reverse(n.lanes[:])
	}
	r.awake = append(slices.DeleteFunc(r.awake, func(k *kind) bool { return k == n.kind }), n.kind)
}

func lanesOf(kinds []*kind) []*lane {
	lanes := make([]*lane, 0, 2*len(kinds))
	for _, k := range kinds {
		lanes = append(lanes, k.lanes[:]...)
	}
	return lanes
}
