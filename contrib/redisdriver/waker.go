package redisdriver

import (
	"context"
	"errors"
	"sync"

	"github.com/redis/go-redis/v9"
)

// A waker shares one subscriber connection to each server among all the waiters.
type waker struct {
	servers servers
	running sync.WaitGroup

	mu      sync.Mutex
	waiters map[string]map[chan struct{}]bool // by key, which is also the channel
	subs    []*redis.PubSub
	changed []chan struct{} // tells each server's subscriber that waiters has
}

// listen signals each release of key. It signals too when the subscription
// starts, or starts again, since a release may have come just before.
func (w *waker) listen(key string) (released <-chan struct{}, stop func()) {
	signal := make(chan struct{}, 1)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiters == nil {
		w.start()
	}
	if w.waiters[key] == nil {
		w.waiters[key] = map[chan struct{}]bool{}
		poke(w.changed...)
	}
	w.waiters[key][signal] = true
	return signal, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.waiters[key], signal)
		if len(w.waiters[key]) == 0 {
			delete(w.waiters, key)
			poke(w.changed...)
		}
	}
}

func poke(signals ...chan struct{}) {
	for _, s := range signals {
		select {
		case s <- struct{}{}:
		default:
		}
	}
}

func (w *waker) start() {
	w.waiters = map[string]map[chan struct{}]bool{}
	for _, server := range w.servers {
		sub, changed := server.Subscribe(context.Background()), make(chan struct{}, 1)
		w.subs, w.changed = append(w.subs, sub), append(w.changed, changed)
		w.running.Go(func() { w.subscribe(sub, changed) })
		w.running.Go(func() { w.deliver(sub) })
	}
}

// subscribe runs apart from the waiters, as a server that is down would block them.
// go-redis remembers a subscription that fails, and makes it when it can.
func (w *waker) subscribe(sub *redis.PubSub, changed <-chan struct{}) {
	have := map[string]bool{}
	for range changed {
		var add, remove []string
		w.mu.Lock()
		for key := range w.waiters {
			if !have[key] {
				have[key], add = true, append(add, key)
			}
		}
		for key := range have {
			if w.waiters[key] == nil {
				delete(have, key)
				remove = append(remove, key)
			}
		}
		w.mu.Unlock()
		if len(add) > 0 {
			_ = sub.Subscribe(context.Background(), add...)
		}
		if len(remove) > 0 {
			_ = sub.Unsubscribe(context.Background(), remove...)
		}
	}
}

func (w *waker) deliver(sub *redis.PubSub) {
	for message := range sub.ChannelWithSubscriptions() {
		var key string
		switch m := message.(type) {
		case *redis.Message:
			key = m.Channel
		case *redis.Subscription:
			key = m.Channel
		}
		w.mu.Lock()
		for signal := range w.waiters[key] {
			poke(signal)
		}
		w.mu.Unlock()
	}
}

func (w *waker) close() (err error) {
	w.mu.Lock()
	subs, changed := w.subs, w.changed
	w.subs, w.changed = nil, nil
	w.mu.Unlock()
	for i, sub := range subs {
		close(changed[i])
		err = errors.Join(err, sub.Close())
	}
	w.running.Wait()
	return err
}
