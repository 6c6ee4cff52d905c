//go:build !unix

package store

import "net"

func isSilent(net.Conn) (silent, known bool) { return false, false }
