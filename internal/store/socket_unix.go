//go:build unix

package store

import (
	"errors"
	"net"
	"syscall"
)

// isSilent reports whether a socket is open, with nothing to read. A server says
// nothing to an idle client except as it closes the connection.
func isSilent(socket net.Conn) (silent, known bool) {
	system, ok := socket.(syscall.Conn)
	if !ok {
		return false, false
	}
	raw, err := system.SyscallConn()
	if err != nil {
		return false, true
	}
	_ = raw.Control(func(fd uintptr) { // Go's sockets never block
		_, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		silent = errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EINTR)
	})
	return silent, true
}
