package zkdriver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/sqllock/sqllock/lock/driver"
)

// closeGrace is how long Close waits for requests in flight.
const closeGrace = 500 * time.Millisecond

// An Option configures the driver.
type Option func(*ensemble)

// WithRoot sets the node under which locks are kept. The default is /sqllock. It
// is created if need be, but its parent must exist.
func WithRoot(path string) Option { return func(e *ensemble) { e.root = path } }

// New returns a driver on the ensemble with the given "host:port" addresses.
func New(servers []string, opts ...Option) driver.Driver {
	e := &ensemble{servers: slices.Clone(servers), root: "/sqllock"}
	for _, o := range opts {
		o(e)
	}
	return e
}

type ensemble struct {
	servers []string
	root    string
}

func (e *ensemble) Open() (driver.Client, error) {
	if len(e.servers) == 0 || !strings.HasPrefix(e.root, "/") || strings.HasSuffix(e.root, "/") {
		return nil, errors.New("sqllock: zkdriver.New needs a server, and a root such as /sqllock")
	}
	return &client{ensemble: e, sessions: map[time.Duration]*session{}, closing: make(chan struct{})}, nil
}

type client struct {
	*ensemble
	closing chan struct{}

	mu       sync.Mutex
	sessions map[time.Duration]*session
	tasks    sync.WaitGroup // added to under mu, and only while sessions is not nil
}

// Close ends the sessions, and so removes any node that is left.
func (c *client) Close(ctx context.Context) error {
	c.mu.Lock()
	sessions := c.sessions
	c.sessions = nil
	c.mu.Unlock()
	if sessions != nil {
		close(c.closing)
	}
	// A request that is made while its session closes can leave a goroutine of
	// go-zookeeper's stuck for good. So only those that hang are cut short.
	finished := make(chan struct{})
	go func() {
		c.tasks.Wait()
		close(finished)
	}()
	select {
	case <-finished:
	case <-time.After(closeGrace):
	case <-ctx.Done():
	}
	for _, s := range sessions {
		s.Close()
	}
	<-finished
	return nil
}

// folder hashes the key, since a path cannot hold every byte.
func (c *client) folder(key, kind string) string {
	return fmt.Sprintf("%s/%x.%s", c.root, sha256.Sum256([]byte(key)), kind)
}

func (c *client) Acquire(ctx context.Context, r driver.Request) (driver.Grant, error) {
	return c.place(ctx, r, "lock", func(n *node) error { return n.await(ctx, r.Wait) })
}

func (c *client) Enqueue(ctx context.Context, r driver.Request) (driver.Grant, error) {
	return c.place(ctx, r, "queue", func(*node) error { return nil })
}

func (c *client) place(ctx context.Context, r driver.Request, kind string, then func(*node) error) (driver.Grant, error) {
	s, err := c.session(r.TTL)
	if err != nil {
		return nil, err
	}
	n := &node{client: c, session: s, folder: c.folder(r.Key, kind), id: r.ID, shared: r.Shared, ttl: r.TTL}
	placed := make(chan struct{})
	err = c.call(ctx, func() error {
		defer close(placed)
		err := n.create(ctx)
		if err == nil {
			err = then(n)
		}
		if errors.Is(err, driver.ErrBusy) && n.remove() == nil {
			n.id = "" // nothing is left to clean up
		}
		return err
	})
	if err != nil {
		c.background(func() {
			<-placed
			if n.id != "" {
				n.discard()
			}
		})
		return nil, err
	}
	n.expireUnlessRenewed()
	return n, nil
}

func (c *client) Tickets(ctx context.Context, key string) ([]driver.Ticket, error) {
	s, err := c.session(0)
	if err != nil {
		return nil, err
	}
	var line []entry
	if err := c.call(ctx, func() (err error) { line, err = s.list(c.folder(key, "queue"), true); return err }); err != nil {
		return nil, err
	}
	tickets := make([]driver.Ticket, len(line))
	for i, e := range line {
		tickets[i] = e.Ticket
	}
	return tickets, nil
}

func (c *client) background(fn func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions != nil {
		c.tasks.Go(fn)
	}
	return c.sessions != nil
}

// call lets a caller leave, as go-zookeeper takes no context.
func (c *client) call(ctx context.Context, fn func() error) error {
	result := make(chan error, 1)
	if !c.background(func() { result <- fn() }) {
		result <- zk.ErrClosing
	}
	select {
	case err := <-result:
		if unanswered(err) {
			return fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// unanswered reports whether a request may or may not have taken effect.
func unanswered(err error) bool {
	_, network := errors.AsType[net.Error](err)
	return network || slices.ContainsFunc([]error{zk.ErrConnectionClosed, zk.ErrNoServer, zk.ErrClosing, zk.ErrSessionExpired, zk.ErrSessionMoved, io.EOF, io.ErrUnexpectedEOF},
		func(target error) bool { return errors.Is(err, target) })
}
