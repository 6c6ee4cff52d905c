package lock

import (
	"errors"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
)

// tryRoomWait is how long even a try waits for room, which says nothing of its key.
const tryRoomWait = time.Second

// withRoom repeats take while the driver has no room for another lock.
func (a *attempt) withRoom(take func() (*use, error)) (*use, error) {
	u, err := take()
	if !errors.Is(err, ErrFull) {
		return u, err
	}
	l, offered, since := a.locker, make(chan struct{}, 1), time.Now()
	backoff := pause.Backoff{Max: pollInterval} // for room that another locker frees
	for errors.Is(err, ErrFull) {
		waited := time.Since(since)
		// A caller that holds locks may be waiting for others who wait for it.
		if a.remaining(time.Hour) == 0 && waited > tryRoomWait || len(a.held) > 0 && waited > a.config.ttl {
			break
		}
		l.mu.Lock()
		place := l.cramped.PushBack(offered)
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
			u, err = take()
		}
	}
	return u, err
}

// offerRoom wakes the first caller that waits for room. The mutex is held.
func (l *Locker) offerRoom() {
	if first := l.cramped.Front(); first != nil {
		select {
		case l.cramped.Remove(first).(chan struct{}) <- struct{}{}:
		default:
		}
	}
}
