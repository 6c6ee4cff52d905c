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
	serverWait = time.Second
	// A driver that cannot wait is polled this often, and less with many keys waiting.
	pollInterval    = 100 * time.Millisecond
	maxPollInterval = 500 * time.Millisecond
)

// take acquires one key from the driver.
func (a *attempt) take(key string) (*use, error) {
	l := a.locker
	p, err := a.enter(key)
	if err != nil {
		return nil, err
	}
	h, err := a.wait(p)

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.leave(p)
		return nil, err
	}
	h.place = p
	l.granted(p)
	l.keep(h)
	a.last, a.held = h, append(a.held, h.grant)
	return h.use(a.lease, nil), nil
}

func (a *attempt) wait(p *place) (*hold, error) {
	l := a.locker
	backoff := pause.Backoff{Max: pollInterval}
	patience := min(max(a.config.ttl, 2*time.Second), 10*time.Second)
	if a.config.wait == 0 {
		patience = a.grace()
	}
	roomSince := time.Now()
	for queue := p.follows; ; queue = true {
		var wait time.Duration
		if queue {
			wait = a.remaining(serverWait)
		}
		start := time.Now()
		h, err := a.ask(p, wait, min(wait+patience, a.remaining(time.Hour)+a.grace()))
		switch {
		case errors.Is(err, ErrBusy):
			roomSince = time.Now()
		case errors.Is(err, errNoAnswer):
			patience = min(2*patience, time.Minute)
		case errors.Is(err, ErrFull):
			if len(a.held) > 0 && time.Since(roomSince) > a.config.ttl {
				return nil, err // the room may be taken by others who wait for us
			}
		default:
			return h, err
		}
		l.mu.Lock()
		l.refused(p, err)
		backoff.Max = min(pollInterval+time.Duration(len(l.attempts))*100*time.Microsecond, maxPollInterval)
		l.mu.Unlock()
		if a.remaining(time.Hour) == 0 {
			return nil, err
		}
		if queue {
			if err := a.sleep(backoff.Next()-time.Since(start), p.freed); err != nil {
				return nil, err
			}
		}
	}
}

// sleep waits for d, the end of the wait or a signal, whichever is first.
func (a *attempt) sleep(d time.Duration, signal <-chan struct{}) error {
	if d = a.remaining(d); d > 0 {
		select {
		case <-time.After(d):
		case <-signal:
		case <-a.ctx.Done():
		}
	}
	return a.ctx.Err()
}

func (a *attempt) ask(p *place, wait, timeout time.Duration) (*hold, error) {
	r := a.request(p.key)
	r.Wait = wait
	return a.grant(r, timeout, a.locker.client.Acquire)
}

func (a *attempt) request(key string) driver.Request {
	r := driver.Request{Key: key, ID: rand.Text(), Shared: a.config.shared, TTL: a.config.ttl, Held: a.held}
	if a.last != nil {
		r.With = a.last.grant
	}
	return r
}

// grant makes one request. The TTL counts from before it was sent, so a grant
// that was long in coming is renewed before anyone relies on it.
func (a *attempt) grant(r driver.Request, timeout time.Duration, acquire func(context.Context, driver.Request) (driver.Grant, error)) (*hold, error) {
	h := &hold{locker: a.locker, config: a.config, id: r.ID, ttl: r.TTL, sent: time.Now()}
	err := bounded(a.ctx, timeout, func(ctx context.Context) (err error) {
		h.grant, err = acquire(ctx, r)
		return err
	})
	if err != nil {
		return nil, err
	}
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
