package lock

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock/driver"
)

const (
	// serverWait bounds each wait in the store, which makes up for a lost wake-up.
	serverWait = pause.Slow
	// A driver that cannot wait is polled this often, and less with many keys waiting.
	pollInterval    = pause.PollInterval
	maxPollInterval = 5 * pollInterval
	pollPerWaiter   = 100 * time.Microsecond
	// tryRoomWait is how long even a try waits for room, which says nothing of its key.
	tryRoomWait = pause.Slow
)

// take acquires one key from the driver. A driver that has no room for another
// lock says so within a second, and the caller then goes to the back of the gate:
// callers queued behind it may hold the connections that it needs.
func (a *attempt) take(key string) (*use, error) {
	// Nobody waits for a ticket's turn from inside the gate, whose order may differ.
	t, err := a.queue(key)
	if err != nil {
		return nil, err
	}
	defer func() { t.leave() }()
	backoff := pause.Polling()
	a.fullSince = time.Time{}
	for turn := time.Now(); ; {
		u, err := a.throughGate(key, t)
		if !errors.Is(err, ErrFull) {
			return u, err
		}
		if a.givesUpOnRoom() {
			return nil, err
		}
		if t != nil && a.givesUpItsTurn(turn) {
			t.leave()
			if t, err = a.queue(key); err != nil {
				return nil, err
			}
			turn = time.Now()
		}
		if err := pause.For(a.ctx, backoff.Next()); err != nil {
			return nil, err
		}
	}
}

// givesUpOnRoom also ends the wait of a caller that holds locks, which may be waiting for
// others who wait for it.
func (a *attempt) givesUpOnRoom() bool {
	waited := time.Since(a.fullSince)
	if len(a.held) > 0 && waited > a.config.ttl {
		return true
	}
	return a.outOfTime() && waited >= tryRoomWait
}

// givesUpItsTurn reports whether a ticket whose turn came at the given time has waited too
// long for room. Whoever takes up the room may be waiting behind it, perhaps on another
// locker, where that cannot be seen.
func (a *attempt) givesUpItsTurn(came time.Time) bool {
	stalled := min(time.Since(a.fullSince), time.Since(came))
	if stalled > a.config.ttl {
		return true
	}
	return stalled >= tryRoomWait && a.othersWaitHolding()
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

// throughGate waits for the caller's turn in this process, and then in the store. A
// caller whose ticket waited for another expects the key to be busy.
func (a *attempt) throughGate(key string, t *ticket) (*use, error) {
	l := a.locker
	p := &place{key: key, mode: a.mode(), permits: a.config.permits, ttl: a.config.ttl, patient: a.waitLimit != 0, queued: t != nil, follows: t != nil && t.waited}
	defer func() { // last, so that the hold is renewed meanwhile
		if p.withdraw != nil {
			p.withdraw()
		}
	}()
	if err := a.enter(p); err != nil {
		return nil, err
	}
	h, err := a.wait(p)

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.leave(p)
		return nil, err
	}
	l.granted(p)
	return a.adopt(h, p), nil
}

// adopt starts to renew a new hold. It is called with the mutex held.
func (a *attempt) adopt(h *hold, p *place) *use {
	h.key, h.place = p.key, p
	a.locker.keep(h)
	a.last, a.with, a.held = h, h.grant, append(a.held, h.grant)
	return h.use(a.lease, nil)
}

// wait asks the store for the key until it is granted, or the caller's time is up.
func (a *attempt) wait(p *place) (*hold, error) {
	backoff := pause.Polling()
	began := time.Now()
	for try := 0; ; try++ {
		// Most keys are free, so a first request neither queues nor is followed by a rest.
		expectsBusy := try > 0 || p.follows
		p.polled = a.polls(p)
		switch {
		case p.polled:
			turnCame := a.letOthersFirst(p, time.Since(began), try == 0)
			if turnCame {
				backoff.Reset()
			}
		case expectsBusy:
			a.holdBackReaders(p)
		}

		var wait time.Duration
		if expectsBusy {
			wait = a.remaining(serverWait)
		}
		asked := time.Now()
		if a.fullSince.IsZero() {
			a.fullSince = asked
		}
		h, err := a.ask(p, wait)
		switch {
		case errors.Is(err, ErrBusy):
			a.fullSince = time.Time{}
		case errors.Is(err, errNoAnswer):
			a.noteSilence(p.key, err)
		case !errors.Is(err, ErrFull):
			return h, err
		}
		backoff.Max = a.noteRefusal(p, err)
		if a.outOfTime() || errors.Is(err, ErrFull) {
			return nil, err
		}

		rest := restAfter(p, time.Since(asked), backoff.Next())
		if expectsBusy {
			if err := a.sleep(rest, p.freed); err != nil {
				return nil, err
			}
		}
	}
}

// noteRefusal tells the gate, and returns the longest interval between two polls.
func (a *attempt) noteRefusal(p *place, err error) time.Duration {
	l := a.locker
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refused(p, err)
	return min(pollInterval+time.Duration(len(l.attempts))*pollPerWaiter, maxPollInterval)
}

// restAfter is what is left of an interval after a request that took so long. A search
// for a permit was work and not a wait, so it earns a longer rest.
func restAfter(p *place, took, interval time.Duration) time.Duration {
	if p.permits > 1 {
		return max(interval-took, min(4*took, maxPollInterval))
	}
	return interval - took
}

func (a *attempt) outOfTime() bool { return a.remaining(time.Hour) == 0 }

// noteSilence logs a wait's first unanswered call, so that no caller hangs unseen.
func (a *attempt) noteSilence(key string, err error) {
	a.silences++
	if a.silences == 1 && !a.outOfTime() {
		a.config.log().Warn("sqllock: the database is not answering; still waiting for the lock", "key", key, "error", a.locker.diagnose(err))
	}
}

// sleep waits for d, the end of the wait or a signal, whichever is first.
func (a *attempt) sleep(d time.Duration, signal <-chan struct{}) error {
	d = a.remaining(d)
	if d > 0 {
		select {
		case <-time.After(d):
		case <-signal:
		case <-a.ctx.Done():
		}
	}
	return a.ctx.Err()
}

// patience bounds one call to the driver. A caller that waits starts again on a
// new connection sooner than a try gives up, and allows longer each time.
func (a *attempt) patience(wait time.Duration) time.Duration {
	if a.waitLimit == 0 {
		return a.grace()
	}
	d := min(max(a.config.ttl, 2*time.Second), 10*time.Second) << min(a.silences, 3)
	return min(wait+d, a.remaining(time.Hour)+a.grace())
}

func (a *attempt) ask(p *place, wait time.Duration) (*hold, error) {
	if h := p.handed; h != nil {
		p.handed, h.config = nil, a.config
		return a.accept(h)
	}
	if p.permits > 1 {
		return a.askForPermit(p)
	}
	r := a.request(p.key)
	r.Wait = wait
	return a.grant(r, a.locker.client.Acquire)
}

func (a *attempt) request(key string) driver.Request {
	return driver.Request{Key: key, ID: rand.Text(), Shared: a.config.shared, TTL: a.config.ttl,
		With: a.with, Held: a.held, Queued: a.fullSince, Hurried: a.waitLimit != forever}
}

// grant makes one request.
func (a *attempt) grant(r driver.Request, acquire func(context.Context, driver.Request) (driver.Grant, error)) (*hold, error) {
	h := &hold{locker: a.locker, config: a.config, id: r.ID, ttl: r.TTL, sent: time.Now()}
	err := bounded(a.ctx, a.patience(r.Wait), func(ctx context.Context) (err error) {
		h.grant, err = acquire(ctx, r)
		return err
	})
	if err != nil {
		return nil, err
	}
	return a.accept(h)
}

// accept renews a grant that was long in coming before anyone relies on it, as
// the TTL counts from before the request was sent.
func (a *attempt) accept(h *hold) (_ *hold, err error) {
	if now := time.Now(); now.Sub(h.sent) > h.ttl/4 {
		h.sent = now
		err = bounded(a.ctx, h.ttl/2, h.grant.Renew)
	}
	if err == nil && time.Now().Before(h.deadline()) {
		h.gone = make(chan struct{})
		return h, nil
	}
	a.locker.discard(h.grant, h.ttl)
	if a.ctx.Err() != nil {
		return nil, a.ctx.Err()
	}
	return nil, errNoAnswer
}
