package upgrade

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
)

func (w *worker) awaitWaiters(key string, n int) {
	w.t.Helper()
	await.Until(w.t, fmt.Sprintf("%s has %d waiters", key, n), func() bool { return w.number("waiters", key) == int64(n) })
}

func TestLocksAreHeldThroughTheMigration(t *testing.T) {
	eachSite(t, everyStrategy, func(t *testing.T, s *site) {
		modes := []string{"exclusive", "shared", "permit"}
		for _, mode := range modes {
			s.old.do("acquire", mode, mode, mode)
		}
		token := s.old.number("token", "exclusive")
		var listed string
		await.Until(t, "the locks are listed", func() bool {
			listed = s.old.do("locks")
			return strings.Count(listed, "\n") == len(modes)
		})

		today := s.upgrade()
		today.expect(listed, "locks")
		today.expect("busy", "try", "exclusive")
		today.expect("busy", "try", "shared")
		today.do("acquire", "second", "permit", "permit")
		today.expect("busy", "try", "permit", "permit")

		s.old.do("release", "exclusive")
		today.do("acquire", "next", "exclusive")
		next := today.number("token", "next")
		require.Greater(t, next, token)
		today.do("release", "next")

		// A released process that restarts may find a schema that is newer than it knows.
		restarted := s.start(released)
		restarted.do("migrate")
		restarted.do("acquire", "last", "exclusive")
		require.Greater(t, restarted.number("token", "last"), next)
	})
}

func TestModesExclude(t *testing.T) {
	eachSite(t, everyStrategy, func(t *testing.T, s *site) {
		s.bothWays(func(holder, other *worker) {
			modes := []string{"exclusive", "shared", "fair"}
			for _, held := range modes {
				key := string(holder.build) + "-" + held
				holder.do("acquire", key, key, held)
				for _, wanted := range modes {
					want := "busy"
					if held == "shared" && wanted == "shared" {
						want = "free"
					}
					other.expect(want, "try", key, wanted)
				}
				waiter := other.begin("acquire", key, key)
				holder.do("release", key)
				waiter.wait()
				other.do("release", key)
			}
		})
	})
}

func TestFairCallersKeepTheirOrder(t *testing.T) {
	eachSite(t, everyStrategy, func(t *testing.T, s *site) {
		s.bothWays(func(a, b *worker) {
			key := string(a.build)
			b.do("acquire", "holder", key)
			var queue []*call
			for i, caller := range []struct {
				*worker
				mode string
			}{{a, "exclusive"}, {b, "shared"}, {a, "exclusive"}, {b, "exclusive"}} {
				queue = append(queue, caller.begin("acquire", fmt.Sprint(i), key, "fair", caller.mode))
				b.awaitWaiters(key, i+1)
			}
			b.do("release", "holder")
			// A caller that went out of turn would keep the key, and the one before it would hang.
			for i, caller := range queue {
				caller.wait()
				caller.worker.do("release", fmt.Sprint(i))
			}
		})
	})
}

func TestWaitingWriterHoldsBackReaders(t *testing.T) {
	eachSite(t, everyStrategy, func(t *testing.T, s *site) {
		s.bothWays(func(reader, writer *worker) {
			key := string(reader.build)
			reader.do("acquire", "first", key, "shared")
			writing := writer.begin("acquire", "writer", key)
			reader.awaitWaiters(key, 1)
			reader.expect("busy", "try", key, "shared")
			late := reader.begin("acquire", "late", key, "shared")
			writer.awaitWaiters(key, 2)

			reader.do("release", "first")
			writing.wait()
			writer.do("release", "writer")
			late.wait()
		})
	})
}

func TestCrowdIsExcludedAndServed(t *testing.T) {
	eachSite(t, everyStrategy, func(t *testing.T, s *site) {
		var crowd []*call
		for _, w := range []*worker{s.old, s.upgrade()} {
			for _, options := range []string{"exclusive", "shared", "fair", "fair shared"} {
				crowd = append(crowd, w.begin("contend", "k", "10", options))
			}
		}
		for _, c := range crowd {
			c.wait()
		}
	})
}
