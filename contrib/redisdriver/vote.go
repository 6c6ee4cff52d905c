package redisdriver

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/sqllock/sqllock/lock/driver"
)

// straggler is how long a split vote on a new lock waits for the servers that have not answered.
const straggler = 100 * time.Millisecond

type votes struct {
	servers, yes, no int
	errs             []error
}

func (v votes) quorum() int    { return v.servers/2 + 1 }
func (v votes) quorate() bool  { return v.yes+v.no >= v.quorum() }
func (v votes) carried() bool  { return v.yes >= v.quorum() }
func (v votes) defeated() bool { return v.servers-v.no < v.quorum() }

func (v votes) failure(ctx context.Context) error {
	err := errors.Join(v.errs...)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case redis.IsAuthError(err) || redis.IsPermissionError(err):
		return fmt.Errorf("sqllock: %w", err)
	}
	return fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
}

// vote runs a script on every server, and returns once the result is known. Only an acquire
// gives up on stragglers, as it can try again. Their calls go on. Each waits for its
// server to answer the acquire, which could otherwise land after its release.
func (g *grant) vote(ctx context.Context, script *redis.Script) votes {
	type answer struct {
		yes bool
		err error
	}
	servers := g.client.servers
	answers := make(chan answer, len(servers))
	before, keys := g.asked, []string{g.key}
	if script == release {
		keys = append(keys, receiptKey(g.key, g.id))
	}
	for i, server := range servers {
		done := make(chan struct{})
		if script == acquire {
			g.asked = append(g.asked, done)
		}
		g.client.calls.Go(func() {
			defer close(done)
			ctx, cancel := context.WithTimeout(context.Background(), g.ttl)
			defer cancel()
			if before != nil {
				<-before[i]
			}
			yes, err := script.Run(ctx, server, keys, g.id, (g.ttl + time.Millisecond - 1).Milliseconds()).Bool()
			answers <- answer{yes, err}
		})
	}

	v := votes{servers: len(servers)}
	// A lost acquire must know whom to undo, and an undo must land before the next try.
	asksAHolder := script != acquire && script != undo
	var enough <-chan time.Time
	for range servers {
		if v.carried() || asksAHolder && v.defeated() {
			break
		}
		if script == acquire && enough == nil && v.quorate() {
			enough = time.After(straggler)
		}
		select {
		case a := <-answers:
			switch {
			case a.err != nil:
				v.errs = append(v.errs, a.err)
			case a.yes:
				v.yes++
			default:
				v.no++
			}
		case <-enough:
			return v
		case <-ctx.Done():
			return v
		}
	}
	return v
}
