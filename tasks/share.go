package tasks

import (
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/work"
)

// transactions returns how many may be open at once.
func (q *Queue) transactions() int {
	if q.store.Dialect().Has(dialect.SingleWriter) {
		return 1
	}
	return work.NewWorkers(q.store, q.config.workers).Limit(true)
}

// quickRun is how soon a task must end for its kind to count as quick.
const quickRun = 100 * time.Millisecond

// capacity returns how many more tasks of a lane may start. While some kind is idle, the last
// worker is kept from a backlog that is not known to be quick. alone means that it is that one.
func (l *loop) capacity(n *lane) (capacity int, alone bool) {
	transactions := l.transactions()
	var all, transactional []use
	var mine use
	now := l.now()
	hungry := func(n *lane) bool { return !n.full && (n.requested || l.firstDue(n) <= now) }
	for _, k := range l.awake {
		u := use{running: k.running}
		if hungry(k.lanes[0]) || hungry(k.lanes[1]) {
			u.wanted = l.config.workers
		}
		if k.inTx != nil {
			u.wanted = min(u.wanted, transactions)
		}
		switch {
		case k == n.kind:
			mine = u
		case k.inTx != nil:
			all, transactional = append(all, u), append(transactional, u)
		default:
			all = append(all, u)
		}
	}
	all = withIdle(all, len(l.all)-1, l.config.workers)
	capacity, alone = share(l.config.workers, mine, all), isLast(l.config.workers, mine, all)
	if n.inTx != nil {
		transactional = withIdle(transactional, l.transactional-1, transactions)
		capacity, alone = min(capacity, share(transactions, mine, transactional)), alone || isLast(transactions, mine, transactional)
	}
	alone = alone && !n.quick && capacity > 0
	if alone && n.backlog {
		return 0, false
	}
	return capacity, alone
}

// withIdle adds the kinds that are not awake, as far as they count for a share of limit.
func withIdle(awake []use, kinds, limit int) []use {
	return append(awake, make([]use, min(kinds-len(awake), limit/4+1))...)
}

// isLast reports whether only one worker is free, and is being kept for an idle kind.
func isLast(limit int, mine use, others []use) bool {
	free := limit - mine.running
	for _, o := range others {
		free -= o.running
	}
	return limit > 1 && free == 1 && slices.Contains(others, use{})
}

// A use is a kind's call on some workers.
type use struct {
	running int
	wanted  int // the most that it could use, or zero if it has nothing to start
}

// share returns how many of limit workers a kind may take. Kinds with work to start are
// due equal shares, and one may take what the others leave. Up to a quarter of the
// workers are kept for idle kinds, one each, so that none waits for a long task of another.
func share(limit int, mine use, others []use) int {
	free, hungry, idle := limit-mine.running, 1, 0
	for _, o := range others {
		free -= o.running
		if o.wanted > 0 {
			hungry++
		} else if o.running == 0 {
			idle++
		}
	}
	kept := min(idle, max(limit/4, 1), limit-1)
	fair, owed := (limit-kept+hungry-1)/hungry, kept
	for _, o := range others {
		owed += max(min(fair, o.wanted)-o.running, 0)
	}
	capacity := max(min(free-kept, fair-mine.running), free-owed, 0)
	if mine.running == 0 {
		return max(capacity, min(free, 1))
	}
	return capacity
}
