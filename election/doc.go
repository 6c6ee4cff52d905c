// Package election chooses one leader among the instances of a program.
//
// # Calls
//
//   - Campaign(ctx): Waits to become the leader once, and returns a context that ends with the leadership. Use
//     it when the leader's work is not one function.
//   - Resign(ctx): Stops leading or campaigning, and waits for the function to return.
//   - IsLeader(ctx): Returns nil if this instance leads.
//   - Leader(ctx): Returns the leader's name: hostname:pid, or what the option election.As set. It may name a
//     dead leader for one TTL.
//
// Run and Campaign log a failure and try again, even when the server is read-only or refuses connections. They
// return an error if the locker is closed. At the start, they also return one if the login is wrong, the
// tables are missing, or the locker refuses the database.
package election
