// Package zkdriver holds locks in ZooKeeper 3.6 or later, as ephemeral sequential
// nodes. It has every kind of lock, and tokens.
//
// A locker opens a session for each TTL in use, with the TTL as its timeout, and
// refuses a TTL that the servers would change.
//
// # How it works
//
// Locks are ephemeral sequential nodes with an open ACL. They are under /sqllock, or under the path given to
// zkdriver.WithRoot. Each key has a parent node, which is deleted after its last child. A process that is
// killed just as it creates a parent leaves it behind, unless you set znode.container.maxNeverUsedIntervalMs
// on the servers.
//
// A waiter watches only the node ahead of it. It takes a new place in line every second, so use Fair where the
// order matters.
//
// The TTL becomes the ZooKeeper session's timeout. A TTL outside the servers' minSessionTimeout and
// maxSessionTimeout is refused; by default that range is 4 to 40 seconds. The locker keeps one session for
// each TTL until it is closed, so use few different TTLs.
//
// If someone else deletes a lock's node, the holder notices at its next renewal. If the holder's server
// freezes or is cut off, the holder gets ErrLost before the client moves to another server.
package zkdriver
