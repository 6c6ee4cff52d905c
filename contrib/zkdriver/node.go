package zkdriver

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/sqllock/sqllock/lock/driver"
)

const (
	retryDelay = 50 * time.Millisecond
	// lastSequence is short of where ZooKeeper's 32-bit counter wraps. Past it
	// nobody is admitted, until the folder has emptied and is made again.
	lastSequence = 2_000_000_000
)

var anyone = zk.WorldACL(zk.PermAll)

// A node is a place in a key's line. It is the grant once nothing is in its way.
type node struct {
	client  *client
	session *session
	folder  string
	id      string
	shared  bool
	ttl     time.Duration
	path    string // empty until known

	mu     sync.Mutex
	expiry *time.Timer
	over   bool // released or expired, though perhaps not yet deleted
}

func (n *node) create(ctx context.Context) (err error) {
	s, mode := n.session, map[bool]string{false: "exclusive", true: "shared"}[n.shared]
	for ctx.Err() == nil {
		n.path, err = s.Create(n.folder+"/"+n.id+"_"+mode+"_", nil, zk.FlagEphemeralSequential, anyone)
		if errors.Is(err, zk.ErrNoNode) {
			// The server deletes a container that a dead holder has left empty.
			_, err = s.CreateContainer(n.folder, nil, zk.FlagContainer, anyone)
			if errors.Is(err, zk.ErrNoNode) {
				_, err = s.Create(n.client.root, nil, zk.FlagPersistent, anyone)
			}
			if err == nil || errors.Is(err, zk.ErrNodeExists) {
				continue
			}
		}
		if unanswered(err) {
			err = n.find()
			if err == nil && n.path == "" {
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("creating a node in %s: %w", n.client.root, err)
		}
		return s.honours(n.ttl)
	}
	return ctx.Err()
}

// find looks for a node whose create was not answered.
func (n *node) find() error {
	line, err := n.session.list(n.folder, true)
	if i := slices.IndexFunc(line, n.is); i >= 0 {
		n.path = n.folder + "/" + line[i].name
	}
	return err
}

func (n *node) is(e entry) bool { return e.ID == n.id }

// await watches only the nearest node in its way, so a release wakes no herd.
func (n *node) await(ctx context.Context, wait time.Duration) error {
	giveUp := time.After(wait)
	for {
		line, err := n.session.list(n.folder, false)
		if err != nil {
			return err
		}
		at := slices.IndexFunc(line, n.is)
		if at < 0 {
			return zk.ErrSessionExpired
		}
		if line[at].sequence > lastSequence {
			return driver.ErrBusy
		}
		for at--; at >= 0 && n.shared && line[at].Shared; {
			at--
		}
		if at < 0 {
			return nil
		}
		if wait == 0 {
			return driver.ErrBusy
		}
		gone, err := n.session.watch(n.folder + "/" + line[at].name)
		if errors.Is(err, zk.ErrNoNode) {
			continue
		} else if err != nil {
			return err
		}
		select {
		case <-gone:
		case <-n.client.closing:
			return zk.ErrClosing
		case <-giveUp:
			return driver.ErrBusy
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// remove deletes the node, and its folder if that leaves it empty.
func (n *node) remove() (err error) {
	if n.path == "" {
		err = n.find()
	}
	if n.path != "" {
		err = n.session.Delete(n.path, -1)
	}
	if !unanswered(err) {
		_ = n.session.Delete(n.folder, -1)
	}
	return err
}

// discard keeps trying, since the node lasts as long as a session that lives on.
func (n *node) discard() {
	for unanswered(n.remove()) {
		select {
		case <-time.After(retryDelay):
		case <-n.client.closing:
			return
		}
	}
}

// expireUnlessRenewed is needed because go-zookeeper keeps the session alive by itself.
func (n *node) expireUnlessRenewed() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.expiry = time.AfterFunc(n.ttl, func() {
		n.mu.Lock()
		n.over = true
		n.mu.Unlock()
		n.client.background(n.discard)
	})
}

// confirm runs a write on the node. A read could be answered by a server that is
// cut off from the others, where the session may already have expired.
func (n *node) confirm(ctx context.Context, write func() error) error {
	err := n.client.call(ctx, write)
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.over || errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrSessionExpired) {
		return fmt.Errorf("%w: its ZooKeeper node is gone", driver.ErrLost)
	}
	return err
}

func (n *node) Check(ctx context.Context) error {
	return n.confirm(ctx, func() error {
		_, err := n.session.Multi(&zk.CheckVersionRequest{Path: n.path, Version: -1})
		return err
	})
}

func (n *node) Renew(ctx context.Context) error {
	if err := n.Check(ctx); err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.over || !n.expiry.Stop() {
		return driver.ErrLost
	}
	n.expiry.Reset(n.ttl)
	return nil
}

// Token is the id of a transaction, which rises across the ensemble's whole life.
func (n *node) Token(ctx context.Context) (int64, error) {
	var stat *zk.Stat
	if err := n.confirm(ctx, func() (err error) { stat, err = n.session.Set(n.path, nil, -1); return err }); err != nil {
		return 0, err
	}
	return stat.Mzxid, nil
}

func (n *node) Release(ctx context.Context) error {
	n.mu.Lock()
	held := !n.over && n.expiry.Stop()
	n.over = true
	n.mu.Unlock()
	if !held {
		return driver.ErrLost
	}
	err := n.client.call(ctx, func() error {
		err := n.remove()
		if unanswered(err) {
			n.client.background(n.discard)
		}
		return err
	})
	if errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrSessionExpired) {
		return fmt.Errorf("%w: its ZooKeeper node was gone", driver.ErrLost)
	}
	return err
}
