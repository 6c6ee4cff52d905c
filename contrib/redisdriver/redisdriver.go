package redisdriver

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sqllock/sqllock/lock/driver"
)

// Each script takes the key, the acquisition's id and a TTL, and returns 1 for yes.
var (
	// go-redis repeats a call whose reply was lost, so the key may be ours already.
	acquire = redis.NewScript(`
		if redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) or redis.call('GET', KEYS[1]) == ARGV[1] then return 1 end
		return 0`)
	// A script, unlike GET, is never sent to a replica.
	check = redis.NewScript(`return redis.call('GET', KEYS[1]) == ARGV[1] and 1 or 0`)
	renew = redis.NewScript(`
		if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
		return redis.call('PEXPIRE', KEYS[1], ARGV[2])`)
	// release leaves a receipt, KEYS[2], by which a repeat tells its own work from a
	// loss. The receipt lasts as long as a locker waits for the answer.
	release = redis.NewScript(`
		if redis.call('GET', KEYS[1]) ~= ARGV[1] then return redis.call('EXISTS', KEYS[2]) end
		redis.call('DEL', KEYS[1])
		redis.pcall('PSETEX', KEYS[2], math.min(ARGV[2], 5000), '')
		redis.pcall('PUBLISH', KEYS[1], '')
		return 1`)
	// undo wakes nobody, or two that had split the vote would keep each other awake.
	undo = redis.NewScript(`
		if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
		return redis.call('DEL', KEYS[1])`)
)

// expiryPoll bounds a wait, since a key that expires wakes nobody.
const expiryPoll = 250 * time.Millisecond

// New returns a driver on the clients, which it never closes. Several must be
// independent servers, best an odd number of them.
func New(clients ...redis.UniversalClient) driver.Driver { return servers(slices.Clone(clients)) }

type servers []redis.UniversalClient

func (s servers) Open() (driver.Client, error) {
	if len(s) == 0 || slices.Contains(s, nil) {
		return nil, errors.New("sqllock: redisdriver.New needs a client")
	}
	if slices.ContainsFunc(s, func(c redis.UniversalClient) bool { _, ring := c.(*redis.Ring); return ring }) {
		return nil, fmt.Errorf("%w: a redis.Ring moves keys when a shard fails, and would grant them twice; pass each server's client", driver.ErrUnsupported)
	}
	return &client{servers: s, waker: waker{servers: s}}, nil
}

type client struct {
	servers servers
	waker   waker
	calls   sync.WaitGroup
}

// Close does not wait long for a call to a server that is down.
func (c *client) Close(ctx context.Context) error {
	idle := make(chan struct{})
	go func() { c.calls.Wait(); close(idle) }()
	select {
	case <-idle:
	case <-time.After(3 * time.Second):
	case <-ctx.Done():
	}
	return c.waker.close()
}

func (c *client) Acquire(ctx context.Context, r driver.Request) (driver.Grant, error) {
	if r.Shared {
		return nil, fmt.Errorf("%w: Redis has no shared locks; use a SQL strategy or ZooKeeper", driver.ErrUnsupported)
	}
	key, ttl, round := "sqllock:"+r.Key, r.TTL, 0
	if len(c.servers) > 1 {
		ttl += r.TTL/100 + 2*time.Millisecond // for a server whose clock runs fast
	}
	if r.Wait == 0 {
		return c.try(ctx, key, ttl, r.ID, &round)
	}
	released, stop := c.waker.listen(key)
	defer stop()
	for giveUp := time.Now().Add(r.Wait); ; {
		granted, err := c.try(ctx, key, ttl, r.ID, &round)
		if !errors.Is(err, driver.ErrBusy) || time.Now().After(giveUp) {
			return granted, err
		}
		select {
		case <-released:
		case <-time.After(min(time.Until(giveUp), expiryPoll/2+rand.N(expiryPoll/2))):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

type grant struct {
	client  *client
	key, id string
	ttl     time.Duration

	asked    []chan struct{} // closed when each server has answered the acquire
	released atomic.Bool
}

// try goes again after a split vote, in which nobody may have won.
// Each round has a value of its own, which an earlier round's late undo cannot delete.
func (c *client) try(ctx context.Context, key string, ttl time.Duration, id string, round *int) (driver.Grant, error) {
	for delay := time.Millisecond; ; delay *= 2 {
		*round++
		g := &grant{client: c, key: key, id: fmt.Sprint(id, ".", *round), ttl: ttl}
		v := g.vote(ctx, acquire)
		if v.carried() {
			return g, nil
		}
		if v.no < v.servers { // some server has the key, or may yet
			brief, cancel := context.WithTimeout(ctx, straggler)
			g.vote(brief, undo)
			cancel()
		}
		switch {
		case !v.quorate():
			if redis.IsReadOnlyError(errors.Join(v.errs...)) {
				// It is an outage too, as in a failover the primary's address leads here for a while.
				return nil, fmt.Errorf("%w: Redis is a replica; connect to the primary: %w", driver.ErrUnsupported, v.failure(ctx))
			}
			return nil, v.failure(ctx)
		case v.yes == 0 || delay > straggler:
			return nil, driver.ErrBusy
		}
		time.Sleep(rand.N(delay))
	}
}

func (g *grant) ask(ctx context.Context, script *redis.Script) error {
	switch v := g.vote(ctx, script); {
	case v.carried():
		return nil
	case v.defeated():
		return fmt.Errorf("%w: Redis no longer has it", driver.ErrLost)
	default:
		return v.failure(ctx)
	}
}

func (g *grant) Check(ctx context.Context) error { return g.ask(ctx, check) }
func (g *grant) Renew(ctx context.Context) error { return g.ask(ctx, renew) }

func (g *grant) Release(ctx context.Context) error {
	err := g.ask(ctx, release)
	if err == nil && g.released.Swap(true) {
		return fmt.Errorf("%w: it has been released", driver.ErrLost)
	}
	return err
}

func (g *grant) Token(context.Context) (int64, error) {
	return 0, fmt.Errorf("%w: a Redis that restarts empty cannot keep a token rising; use fence.Guard, a SQL strategy or ZooKeeper", driver.ErrUnsupported)
}
