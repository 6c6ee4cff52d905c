package proxy_test

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/proxy"
)

const (
	patience = 10 * time.Second
	quiet    = 100 * time.Millisecond // how long nothing has to happen
)

// rig is a proxy whose server the test plays.
type rig struct {
	*proxy.Proxy
	t        *testing.T
	listener *net.TCPListener
}

func newRig(t *testing.T) rig {
	t.Parallel()
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return rig{proxy.Start(t, listener.Addr().String()), t, listener}
}

func (r rig) end(conn net.Conn, err error) end {
	require.NoError(r.t, err)
	r.t.Cleanup(func() { conn.Close() })
	return end{conn, r.t}
}

func (r rig) dial() end { return r.end(net.Dial("tcp", r.Addr())) }

func (r rig) accept(wait time.Duration) (net.Conn, error) {
	require.NoError(r.t, r.listener.SetDeadline(time.Now().Add(wait)))
	return r.listener.Accept()
}

func (r rig) connect() (client, server end) { return r.dial(), r.end(r.accept(patience)) }

// end is one side of a connection.
type end struct {
	net.Conn
	t *testing.T
}

func (e end) send(s string) {
	e.t.Helper()
	_, err := io.WriteString(e, s)
	require.NoError(e.t, err)
}

func (e end) read(n int, wait time.Duration) (string, error) {
	require.NoError(e.t, e.SetReadDeadline(time.Now().Add(wait)))
	buf := make([]byte, n)
	n, err := io.ReadFull(e, buf)
	return string(buf[:n]), err
}

func (e end) receives(want string) {
	e.t.Helper()
	got, err := e.read(len(want), patience)
	require.NoError(e.t, err)
	require.Equal(e.t, want, got)
}

func (e end) endsWith(want error) {
	e.t.Helper()
	_, err := e.read(1, patience)
	require.ErrorIs(e.t, err, want)
}

func (e end) hearsNothing() {
	e.t.Helper()
	_, err := e.read(1, quiet)
	require.ErrorIs(e.t, err, os.ErrDeadlineExceeded)
}

func (e end) tells(other end, s string) {
	e.t.Helper()
	e.send(s)
	other.receives(s)
}

func TestCounters(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	server.tells(client, "greeting")
	for range 3 {
		client.tells(server, "one request")
		client.tells(server, "in two writes")
		server.tells(client, "reply")
	}
	assert.Equal(t, 3, r.RoundTrips())
	assert.Equal(t, 1, r.Open())

	client.Close()
	server.endsWith(io.EOF)
	server.Close()
	assert.Eventually(t, func() bool { return r.Open() == 0 }, patience, time.Millisecond)
}

func TestDropHoldsDataAndClose(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.Drop()
	server.send("reply")
	client.hearsNothing()
	client.send("a")
	client.send("b")
	client.Close()
	server.hearsNothing()

	r.Heal()
	server.receives("ab")
	_, err := server.read(1, patience)
	assert.NotErrorIs(t, err, os.ErrDeadlineExceeded)
}

func TestDropHangsNewConnections(t *testing.T) {
	r := newRig(t)
	r.Drop()
	client := r.dial()
	client.send("hello")
	client.hearsNothing()
	_, err := r.accept(quiet)
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	r.Heal()
	r.end(r.accept(patience)).receives("hello")
}

func TestDropRequests(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.DropRequests()
	client.send("request")
	server.tells(client, "reply")

	// Not even writing to a closed client tells the server.
	client.Close()
	for range 3 {
		server.send("reply")
		server.hearsNothing()
	}
	r.Heal()
	server.receives("request")
}

func TestDropReplies(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	r.DropReplies()
	client.tells(server, "request")
	server.send("reply")
	server.Close()
	client.hearsNothing()

	r.Heal()
	client.receives("reply")
	client.endsWith(io.EOF)
}

func TestReset(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	client.tells(server, "up")
	r.Reset()
	assert.Zero(t, r.Open())
	client.endsWith(syscall.ECONNRESET)
	server.endsWith(syscall.ECONNRESET)

	client, server = r.connect()
	client.tells(server, "again")
}

func TestDelayIsLatency(t *testing.T) {
	const delay, writes = 200 * time.Millisecond, 20
	r := newRig(t)
	client, server := r.connect()
	r.Delay(delay)
	start := time.Now()
	for range writes {
		client.send("x")
		time.Sleep(time.Millisecond) // keeps the writes apart
	}
	_, err := server.read(writes, patience)
	require.NoError(t, err)
	server.tells(client, "reply")
	assert.GreaterOrEqual(t, time.Since(start), 2*delay)
	assert.Less(t, time.Since(start), writes/2*delay)
}

func TestLoseReply(t *testing.T) {
	r := newRig(t)
	client, server := r.connect()
	lost := r.LoseReply([]byte("COMMIT"))
	client.tells(server, "BEGIN")
	server.tells(client, "ok")
	client.tells(server, "COM")
	client.tells(server, "MIT")
	require.False(t, closed(lost, quiet), "the server has not replied")
	server.send("ok")
	require.True(t, closed(lost, patience))
	client.endsWith(syscall.ECONNRESET)

	client, server = r.connect()
	client.tells(server, "COMMIT")
	server.tells(client, "only once")

	lost = r.LoseReply(nil)
	client.tells(server, "anything")
	server.send("ok")
	require.True(t, closed(lost, patience))
	client.endsWith(syscall.ECONNRESET)
}

func closed(c <-chan struct{}, wait time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(wait):
		return false
	}
}
