// Package redisdriver holds locks in Redis: one server, Sentinel or Cluster, or by
// Redlock a majority of independent servers.
//
// It has exclusive locks, and so permits and several keys. It refuses Shared, Fair
// and Token. A Redis that restarts empty or fails over can grant a key twice;
// fence.Guard keeps the writes to a SQL database safe even then.
//
// # How it works
//
// A lock is a Redis key, named sqllock: followed by your key. Its value is the id of the acquisition. Set
// "maxmemory-policy noeviction", or Redis may evict a lock. Waiters are woken by pub/sub, for which each
// locker keeps one connection to each server.
//
// go-redis repeats a command whose reply was lost, and a repeated release could be mistaken for a lost lease.
// So a release leaves an empty key under sqllock:released: for up to five seconds.
//
// The driver is tested on one server, on a cluster of one node, with Redlock, and on Sentinel with a failover.
// A lock that has reached the replica survives a failover. If the client is connected to a replica, the error
// matches both ErrUnsupported and ErrUnavailable, because a failover may be under way. A redis.Ring is
// refused.
//
// If you pass several clients, the driver uses the Redlock algorithm, and the servers must be independent of
// each other.
//
//   - A lock needs a majority of the servers. If only some grant it, the driver releases those.
//   - The TTL counts from before the first request. The servers are asked for 1% more, to allow for their
//     clocks.
//   - If a server loses its data, keep it down for one TTL.
//   - A lease that a bare majority granted is lost if one of those servers goes down. If one is slow,
//     renewal and release wait for it.
package redisdriver
