package zkdriver

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/sqllock/sqllock/lock/driver"
)

// readerTimeout is for a session that holds nothing.
const readerTimeout = 10 * time.Second

type session struct {
	*zk.Conn
	granted  atomic.Int64 // the timeout that the server last agreed to, in milliseconds
	watches  sync.Map     // path → chan struct{}
	watching atomic.Int64 // how many, with those that are being set
}

// watch returns a channel that is closed when the node changes or goes. Waits share
// it, as go-zookeeper keeps every watch until then, and a leader may stay for months.
func (s *session) watch(path string) (<-chan struct{}, error) {
	if fired, ok := s.watches.Load(path); ok {
		return fired.(chan struct{}), nil
	}
	s.watching.Add(1)
	_, _, event, err := s.GetW(path)
	if err != nil {
		s.watching.Add(-1)
		return nil, err
	}
	fired := make(chan struct{})
	s.watches.Store(path, fired)
	go func() {
		<-event // or the end of the session
		s.watching.Add(-1)
		s.watches.CompareAndDelete(path, fired)
		close(fired)
	}()
	return fired, nil
}

// session returns the session for a TTL or, for zero, any.
func (c *client) session(ttl time.Duration) (*session, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sessions == nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrUnavailable, zk.ErrClosing)
	}
	for timeout, s := range c.sessions {
		if timeout == ttl || ttl == 0 {
			return s, nil
		}
	}
	s := &session{}
	dial := func(network, address string, timeout time.Duration) (net.Conn, error) {
		conn, err := net.DialTimeout(network, address, timeout)
		if err != nil {
			return nil, err
		}
		return newLink(conn, s), nil
	}
	var err error
	s.Conn, _, err = zk.Connect(c.servers, cmp.Or(ttl, readerTimeout), zk.WithDialer(dial), zk.WithHostProvider(&hosts{}), zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
	}
	c.sessions[ttl] = s
	return s, nil
}

// hosts leaves names to the dialer. go-zookeeper's own provider resolves them once,
// and fails if any one cannot be resolved.
type hosts struct {
	names        []string
	next, failed int
}

func (h *hosts) Init(names []string) error { h.names = names; return nil }
func (h *hosts) Connected()                { h.failed = 0 }
func (h *hosts) Len() int                  { return len(h.names) }

func (h *hosts) Next() (name string, triedAll bool) {
	triedAll = h.failed > 0 && h.failed%len(h.names) == 0
	h.next++
	h.failed++
	return h.names[h.next%len(h.names)], triedAll
}

// honours is meaningful once the server has answered a request.
func (s *session) honours(ttl time.Duration) error {
	if granted := s.granted.Load(); granted != ttl.Milliseconds() {
		return fmt.Errorf("%w: for a TTL of %v ZooKeeper grants a session of %v; choose a TTL between its minSessionTimeout and maxSessionTimeout",
			driver.ErrUnsupported, ttl, time.Duration(granted)*time.Millisecond)
	}
	return nil
}

// An entry is a node named "ID_MODE_SEQUENCE".
type entry struct {
	driver.Ticket
	name     string
	sequence int64
}

// list returns a folder's nodes in order. With latest, it shows every write that
// the ensemble has made, and not only this session's.
func (s *session) list(folder string, latest bool) (line []entry, err error) {
	if latest {
		if _, err := s.Sync(folder); err != nil {
			return nil, err
		}
	}
	names, _, err := s.Children(folder)
	if errors.Is(err, zk.ErrNoNode) {
		return nil, nil
	}
	for _, name := range names {
		if parts := strings.Split(name, "_"); len(parts) == 3 {
			sequence, _ := strconv.ParseInt(parts[2], 10, 64)
			line = append(line, entry{driver.Ticket{ID: parts[0], Shared: parts[1] == "shared"}, name, sequence})
		}
	}
	slices.SortFunc(line, func(a, b entry) int { return cmp.Compare(a.sequence, b.sequence) })
	return line, err
}
