// Package ratelimit limits how often something happens, across processes, by the
// database's clock.
//
// [Limiter.Allow] is for incoming calls, which may be refused. [Limiter.Wait] is for
// outgoing ones, which are spaced out. A crash of the database may forget the last
// moment's use.
//
// # Limits
//
//   - Limiters with one name share their allowances. Give them the same n and period. WithNamespace keeps them
//     apart from another application's.
//   - A name and a key are each 1 to 1,024 bytes. The period is from a millisecond to ten years, and n at most
//     a million for each second of it.
//   - A use is not undone when a transaction around it rolls back. SQLite refuses a call from inside a
//     transaction that sqllock began, as it has one writer.
//   - A crash of the database may forget the last moment's use. The reaper deletes idle keys.
package ratelimit
