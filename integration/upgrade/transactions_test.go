package upgrade

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
)

// moment is time enough for a call that is not blocked to show it.
const moment = 300 * time.Millisecond

// A guard ends the sessions of former holders once it has waited for a TTL. It
// must not take a txlock for one of them.
func TestReleasedGuardTakesTurnsWithTxlock(t *testing.T) {
	apart := []target.Pair{{Strategy: "advisory", Kind: servers.Postgres}, {Strategy: "advisory", Kind: servers.MySQL}}
	eachSite(t, apart, func(t *testing.T, s *site) {
		const ttl, blocked = 3 * time.Second, 4500 * time.Millisecond
		today := s.upgrade()
		s.old.do("acquire", "lease", "k", ttl.String())

		today.expect("0", "txlock", "first", "k")
		guard := s.old.begin("guard", "second", "lease")
		guard.staysBlocked(blocked)
		today.do("commit", "first")
		require.Equal(t, "1", guard.wait(), "commits that the guarded transaction saw")

		txlock := today.begin("txlock", "third", "k")
		txlock.staysBlocked(moment)
		s.old.do("commit", "second")
		require.Equal(t, "2", txlock.wait(), "commits that the locked transaction saw")
		today.do("commit", "third")
	})
}

func TestTxlockAndAReleasedLeaseExclude(t *testing.T) {
	eachSite(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, s *site) {
		today := s.upgrade()
		s.old.do("acquire", "lease", "k")
		txlock := today.begin("txlock", "tx", "k")
		txlock.staysBlocked(moment)
		s.old.do("release", "lease")
		txlock.wait()
		s.old.expect("busy", "try", "k")
		today.do("commit", "tx")
		s.old.do("acquire", "next", "k")
	})
}

func TestTxlocksExclude(t *testing.T) {
	eachSite(t, everyDatabase, func(t *testing.T, s *site) {
		s.bothWays(func(holder, other *worker) {
			for _, command := range []string{"txlock", "try-txlock"} {
				before := s.effects("%")
				holder.do(command, "tx", "k")
				if command == "txlock" && s.Kind != target.SQLite { // there a try waits for the one writer
					other.expect("busy", "try-txlock", "tx", "k")
				}
				waiter := other.begin("txlock", "tx", "k")
				waiter.staysBlocked(moment)
				holder.do("commit", "tx")
				require.Equal(t, fmt.Sprint(before+1), waiter.wait(), "commits that the waiter saw")
				other.do("commit", "tx")
			}
		})
	})
}

func TestGuardWaitsForTheFormerHoldersTransaction(t *testing.T) {
	// On SQLite the open transaction would block the release.
	pairs := slices.DeleteFunc(slices.Clone(everyDatabase), func(p target.Pair) bool { return p.Kind == target.SQLite })
	eachSite(t, pairs, func(t *testing.T, s *site) {
		s.bothWays(func(former, next *worker) {
			before := s.effects("%")
			former.do("acquire", "lease", "k")
			former.do("guard", "tx", "lease")
			former.do("release", "lease")

			next.do("acquire", "lease", "k")
			guard := next.begin("guard", "tx", "lease")
			guard.staysBlocked(moment)
			former.do("commit", "tx")
			require.Equal(t, fmt.Sprint(before+1), guard.wait(), "commits that the successor saw")
			next.do("commit", "tx")
			next.do("release", "lease")
		})
	})
}
