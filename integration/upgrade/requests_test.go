package upgrade

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
)

var ways = []string{"Do", "DoTx", "Middleware", "TxMiddleware"}

// replayOf returns the answer that is owed to a duplicate of a request that ran.
func replayOf(t *testing.T, answer string) string {
	t.Helper()
	response, ran := strings.CutPrefix(answer, "ran ")
	require.True(t, ran, "the request did not run: %q", answer)
	return "replayed " + response
}

func TestResponsesAndTokensAreReadBack(t *testing.T) {
	eachRelease(t, func(t *testing.T, s *site) {
		replays := map[string]string{}
		for _, way := range ways {
			replays[way] = replayOf(t, s.old.do("request", way, way, "order"))
		}
		s.old.expect("declined", "request", "Do", "failed", "fail")
		s.old.do("acquire", "lease", "k")
		token := s.old.number("token", "lease")
		s.old.do("release", "lease")

		today := s.upgrade()
		for _, way := range ways {
			today.expect(replays[way], "request", way, way, "order")
			today.expect("mismatch", "request", way, way, "another")
		}
		today.expect("unknown-outcome", "request", "Do", "failed", "fail")
		require.Equal(t, len(ways), s.effects("%"))
		today.do("acquire", "lease", "k")
		require.Greater(t, today.number("token", "lease"), token)

		listed := today.do("unsettled")
		require.Regexp(t, "^[0-9a-f]{64} false\n$", listed)
		today.do("settle", listed[:64], "receipt")
		today.expect("", "unsettled")
		today.expect("replayed receipt", "request", "Do", "failed", "fail")
		if s.old.build == released {
			s.old.expect("replayed receipt", "request", "Do", "failed", "fail")
		}
	})
}

func TestDuplicateOfARunningRequestDoesNotRun(t *testing.T) {
	eachSite(t, everyDatabase, func(t *testing.T, s *site) {
		s.bothWays(func(first, second *worker) {
			for _, way := range ways {
				request := []string{"request", way, way + "-" + string(first.build), "stall"}
				running := first.begin(request...)
				first.do("stalled")
				// On SQLite a duplicate would wait for the transaction.
				if s.Kind != target.SQLite || !strings.Contains(way, "Tx") {
					second.expect("in-progress", request...)
				}
				first.do("proceed")
				second.expect(replayOf(t, running.wait()), request...)
			}
		})
		s.requireNothingRanTwice()
	})
}

func TestRacingRequestsRunOnce(t *testing.T) {
	eachSite(t, everyDatabase, func(t *testing.T, s *site) {
		const rounds = 10
		today := s.upgrade()
		for round := range rounds {
			var calls []*call
			for _, way := range ways {
				request := []string{"request", way, fmt.Sprint(way, round), "order"}
				calls = append(calls, s.old.begin(request...), today.begin(request...))
			}
			for _, c := range calls {
				require.Regexp(t, "^(ran |replayed |in-progress$)", c.wait(), c.String())
			}
		}
		s.requireNothingRanTwice()
		require.Equal(t, rounds*len(ways), s.effects("%"))
	})
}

// Today's build must know the release's signs of life from a frozen transaction's silence.
func TestAReleasedSlowTransactionIsNeverEnded(t *testing.T) {
	eachSite(t, target.Databases(servers.Postgres, servers.MySQL, servers.MariaDB), func(t *testing.T, s *site) {
		today := s.upgrade()
		slow := s.old.begin("request", "DoTx", "slow", "stall", "1s")
		s.old.do("stalled")
		today.expect("in-progress", "request", "DoTx", "slow", "stall", "1s", "2500ms")
		s.old.do("proceed")
		today.expect(replayOf(t, slow.wait()), "request", "DoTx", "slow", "stall")
		require.Equal(t, 1, s.effects("slow"))
	})
}
