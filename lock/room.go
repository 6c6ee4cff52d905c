package lock

import (
	"errors"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
)

// tryRoomWait is how long even a try waits for room, which says nothing of its key.
const tryRoomWait = time.Second

// A cramped caller waits for room. The earliest rank is offered it first.
type cramped struct {
	rank    time.Time
	offered chan struct{}
}

// withRoom repeats take while the driver has no room for another lock. It tells
// take when there has been none for tryRoomWait on end.
func (a *attempt) withRoom(take func(stalled bool) (*use, error)) (*use, error) {
	l, err := a.locker, ErrFull
	var u *use
	if len(a.held) > 0 || !l.isCramped() { // a newcomer does not overtake
		if u, err = take(false); !errors.Is(err, ErrFull) {
			return u, err
		}
	}
	offered, since := make(chan struct{}, 1), time.Now()
	rank := since
	if a.config.wait != forever { // it has little time, and the others have plenty
		rank = since.Add(-2 * tryRoomWait)
	}
	backoff := pause.Backoff{Max: pollInterval} // for room that another locker frees
	for full := since; errors.Is(err, ErrFull); {
		waited := min(time.Since(since), time.Since(a.hadRoom))
		// A caller that holds locks may be waiting for others who wait for it.
		if a.remaining(time.Hour) == 0 && waited > tryRoomWait || len(a.held) > 0 && waited > a.config.ttl {
			break
		}
		l.mu.Lock()
		place := l.cramped.PushBack(cramped{rank, offered})
		for ahead := place.Prev(); ahead != nil && ahead.Value.(cramped).rank.After(rank); ahead = place.Prev() {
			l.cramped.MoveBefore(place, ahead)
		}
		l.mu.Unlock()
		select {
		case <-offered:
		case <-time.After(backoff.Next()):
		case <-a.ctx.Done():
		}
		l.mu.Lock()
		l.cramped.Remove(place)
		l.mu.Unlock()
		if err = a.ctx.Err(); err == nil {
			asked := time.Now()
			stalled := asked.Sub(full) > tryRoomWait
			if u, err = take(stalled); stalled || time.Since(asked) > tryRoomWait {
				full = time.Now()
			}
		}
	}
	return u, err
}

// othersWaitHolding reports whether another caller waits with locks in hand.
func (a *attempt) othersWaitHolding() bool {
	l := a.locker
	l.mu.Lock()
	defer l.mu.Unlock()
	for other := range l.attempts {
		if other != a && len(other.held) > 0 {
			return true
		}
	}
	return false
}

// offerRoom wakes the first caller that waits for room. The mutex is held.
func (l *Locker) offerRoom() {
	if first := l.cramped.Front(); first != nil {
		select {
		case l.cramped.Remove(first).(cramped).offered <- struct{}{}:
		default:
		}
	}
}

func (l *Locker) isCramped() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cramped.Len() > 0
}
