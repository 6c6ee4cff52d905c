package zkdriver

import (
	"encoding/binary"
	"net"
	"sync"
	"time"
)

const (
	// A server's first reply starts with a length, a protocol version and the session's
	// timeout. A request starts with a length, an id and an operation.
	headSize     = 12
	opSetWatches = 101

	// handshakeWait gives up on a frozen server in time to try another.
	handshakeWait = 3 * time.Second
	// restoreWait is for a session whose watches have ended since it began to connect.
	restoreWait = 250 * time.Millisecond
)

// A link is one connection of a session. It reads the session's timeout, which go-zookeeper
// keeps to itself.
//
// It also holds replies back until the session's watches have been set again. go-zookeeper
// reads the last transaction id for that with no lock, while each reply writes it.
type link struct {
	net.Conn
	session *session
	head    []byte // of the first reply

	restored     chan struct{}
	noteRestored func()
}

func newLink(conn net.Conn, s *session) *link {
	l := &link{Conn: conn, session: s, restored: make(chan struct{})}
	l.noteRestored = sync.OnceFunc(func() { close(l.restored) })
	if s.watching.Load() == 0 {
		l.noteRestored()
	}
	return l
}

func (l *link) shookHands() bool { return len(l.head) >= headSize }

func (l *link) SetReadDeadline(t time.Time) error {
	if soon := time.Now().Add(handshakeWait); !l.shookHands() && t.After(soon) {
		t = soon
	}
	return l.Conn.SetReadDeadline(t)
}

func (l *link) Write(request []byte) (int, error) {
	if len(request) >= headSize && binary.BigEndian.Uint32(request[8:]) == opSetWatches {
		l.noteRestored()
	}
	return l.Conn.Write(request)
}

func (l *link) Read(p []byte) (int, error) {
	if l.shookHands() {
		l.awaitRestored()
		return l.Conn.Read(p)
	}
	n, err := l.Conn.Read(p)
	l.head = append(l.head, p[:n]...)
	if l.shookHands() {
		if timeout := binary.BigEndian.Uint32(l.head[8:]); timeout > 0 { // zero refuses an expired session
			l.session.granted.Store(int64(timeout))
		}
	}
	return n, err
}

func (l *link) awaitRestored() {
	select {
	case <-l.restored:
	case <-time.After(restoreWait):
		l.noteRestored()
	}
}
