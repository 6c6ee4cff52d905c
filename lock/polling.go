package lock

import (
	"errors"
	"time"
)

// Where the store cannot wake a waiter, a locker that takes a key again at once
// would never let a polling one see it free. So there a locker keeps a key for one
// streak, and then goes behind the tickets of those who have been waiting.

const (
	maxStreak = pollInterval
	// maxYield is how long a caller waits for tickets ahead of it between two polls.
	maxYield = serverWait
	// pollerTTL keeps a dead waiter's ticket from slowing the others for long.
	pollerTTL = 4 * maxYield
	// streakMemory is the least time for which a released key's streak is remembered.
	streakMemory = time.Second
)

// streaks has, for each key just released, when this locker began to have it.
type streaks struct {
	recent, older map[string]time.Time
	rotated       time.Time
}

func (s *streaks) start(key string) time.Time {
	if start, ok := s.recent[key]; ok {
		return start
	}
	return s.older[key]
}

func (s *streaks) remember(key string, start time.Time) {
	if time.Since(s.rotated) > streakMemory {
		s.recent, s.older, s.rotated = map[string]time.Time{}, s.recent, time.Now()
	}
	s.recent[key] = start
}

func (a *attempt) polls(p *place) bool {
	return (p.mode == exclusive || p.permits == 1) && p.patient && !a.config.fair && a.locker.turns != nil && !a.locker.turns.CanWake()
}

// letOthersFirst comes before each poll. It takes a ticket if the caller has waited
// for noticeDelay or its locker's streak is over, and reports whether that ticket's
// turn has just come. The poll reports any failure.
func (a *attempt) letOthersFirst(p *place, waited time.Duration, firstPoll bool) (turnCame bool) {
	l := a.locker
	if p.ticket == nil {
		if firstPoll && !a.streakIsOver(p) || !firstPoll && waited < noticeDelay {
			return false
		}
		t, err := a.enqueue(p.key, min(a.config.ttl, pollerTTL))
		if err != nil {
			return false
		}
		if p.withdraw != nil {
			p.withdraw() // this ticket holds readers back too
		}
		p.ticket, p.withdraw = t, t.leave
		l.mu.Lock()
		l.refused(p, ErrBusy)
		l.mu.Unlock()
	}
	if closed(p.ticket.served) {
		return false
	}
	// A ticket ahead may be a dead waiter's, or belong to a caller who is behind this
	// one at the gate.
	err := ErrBusy
	for start := time.Now(); errors.Is(err, ErrBusy) && time.Since(start) < maxYield && !a.outOfTime() && !l.hasTicketBehind(p); {
		err = a.awaitTurn(p.ticket, pollInterval)
	}
	if errors.Is(err, errTicketLost) {
		p.withdraw()
		p.ticket, p.withdraw = nil, nil
	}
	return err == nil
}

func (l *Locker) hasTicketBehind(p *place) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.gates[p.key].withTickets > 0
}

// streakIsOver reports whether the locker has had the key for long enough while
// others wait. If the streak goes on, p becomes a part of it.
func (a *attempt) streakIsOver(p *place) bool {
	a.locker.mu.Lock()
	start := a.locker.streaks.start(p.key)
	a.locker.mu.Unlock()
	if start.IsZero() || time.Since(start) < maxStreak {
		p.streak = start
		return false
	}
	contested, _ := a.contested(p.key)
	return contested
}
