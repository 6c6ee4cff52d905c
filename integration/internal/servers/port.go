package servers

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
)

// Ports lie below the ephemeral range, so that no outgoing connection takes
// one while its server is down.
const firstPort, portCount = 20000, 12000

// claimPort finds a free TCP port on loopback. Until the claim, a UDP socket
// on the same number, is closed, no other process's claimPort returns it.
func claimPort() (port int, claim io.Closer, err error) {
	for range 100 {
		port = firstPort + rand.IntN(portCount)
		if claim, err = net.ListenPacket("udp", loopback(port)); err != nil {
			continue
		}
		var probe net.Listener
		if probe, err = net.Listen("tcp", loopback(port)); err == nil {
			return port, claim, probe.Close()
		}
		claim.Close()
	}
	return 0, nil, fmt.Errorf("no free port: %w", err)
}

func loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }
