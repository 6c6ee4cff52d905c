// Package dialect names what differs between the supported databases.
//
// Code asks a dialect for a [Fact], never which one it is, so this file is the
// whole list of differences. Only the code that opens a database, or reads its
// own probe, names a dialect.
package dialect

// A Dialect is a family of SQL servers. The zero value is none.
type Dialect int

// The dialects. MySQL includes MariaDB.
const (
	Postgres Dialect = iota + 1
	MySQL
	SQLite
)

// All lists the dialects.
var All = []Dialect{Postgres, MySQL, SQLite}

// A Fact is true of some dialects.
type Fact uint32

// The facts.
const (
	// SingleWriter means that a write transaction has the whole database to itself.
	SingleWriter Fact = 1 << iota
	// Sessions means that there is a server, whose sessions hold locks, can wait
	// for them, and can be ended by another.
	Sessions

	// Arrays means that parameters are numbered, and a list is bound as one array.
	Arrays
	// InsertID means that there is no RETURNING and that row counts depend on a
	// connection flag, so a statement reports through LAST_INSERT_ID.
	InsertID
	// TransactionalDDL means that a migration can be rolled back.
	TransactionalDDL
	// Schemas means that a search path finds the tables.
	Schemas
	// Functions means that the migrations create stored functions.
	Functions
	// Sequences means that a table's next id is kept apart from its rows.
	Sequences
	// DriverPrepares means that the driver has its own cache of prepared statements.
	DriverPrepares
	// ConvertsParameters means that the server takes every parameter for text, and
	// converts it to the connection's character set.
	ConvertsParameters
	// PacketLimit means that a statement over a size, which may be 1 MB, ends the connection.
	PacketLimit

	// ErrorsAbort means that any failed statement, a lock timeout too, aborts its transaction.
	ErrorsAbort
	// SessionLimits means that the limits on a lock wait and on idleness are the
	// session's, in whole seconds, and cannot be set for one transaction.
	SessionLimits
	// LockTable means that advisory locks can be shared, last for a transaction if
	// asked, and are listed in a table of fixed size.
	LockTable
	// NamedLocks means that advisory locks are exclusive and server-wide, and go by name.
	NamedLocks
	// DirtyReads means that one session can read another's uncommitted rows.
	DirtyReads
	// SilentSnapshots means that a transaction may write a row that has changed since its snapshot.
	SilentSnapshots
	// ReadsMayLock means that a plain read locks its rows under SERIALIZABLE.
	ReadsMayLock
	// PredicateLocks means that under SERIALIZABLE a read conflicts with writes to other
	// rows of its page, or of a small table.
	PredicateLocks
	// GapLocks means that inserting and deleting one key can deadlock, so released rows are kept.
	GapLocks
	// Notifications means that a session can wait for word of another's commit.
	Notifications
	// Vacuum means that an open transaction keeps dead rows in every table.
	Vacuum
	// Clusters means that the server may be one of several writers.
	Clusters
	// Binlog means that replication settings can refuse our writes.
	Binlog
)

var dialects = map[Dialect]struct {
	name  string
	facts Fact
}{
	Postgres: {"postgres", Sessions | Arrays | TransactionalDDL | Schemas | Functions | Sequences | DriverPrepares | ErrorsAbort | LockTable | PredicateLocks |
		Notifications | Vacuum},
	MySQL: {"mysql", Sessions | InsertID | SessionLimits | NamedLocks | DirtyReads | SilentSnapshots | ReadsMayLock | GapLocks |
		Clusters | Binlog | ConvertsParameters | PacketLimit},
	SQLite: {"sqlite", SingleWriter | TransactionalDDL},
}

// Has reports whether all the facts are true of d. It panics if d is no dialect,
// so that an unknown one cannot pass for another.
func (d Dialect) Has(facts Fact) bool {
	known, ok := dialects[d]
	if !ok {
		panic("sqllock: unknown dialect")
	}
	return known.facts&facts == facts
}

// String is the name of the dialect's SQL files and of its folder of migrations.
func (d Dialect) String() string { return dialects[d].name }
