package tasks

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sqllock/sqllock/internal/work"
)

func TestATaskThatAlwaysCrashesStartsThreeTimesHoweverItIsRequested(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s state
		var id, starts int64
		request := func(a action) func(*rapid.T) {
			return func(*rapid.T) { id++; s.apply(request{id: id, action: a}, 0) }
		}
		t.Repeat(map[string]func(*rapid.T){
			"request": request(enqueue),
			"start": func(*rapid.T) {
				if s.due() != never {
					starts++
					s.start(owner{"holder", starts}, false, 0)
				}
			},
			"crash": func(*rapid.T) { s.end(s.owner, ending{outcome: Crashed, retries: work.DefaultRetries}, 0) },
			"retry": func(*rapid.T) {
				if s.dead {
					require.EqualValues(t, work.MaxCrashes, starts)
					require.Equal(t, id, s.source, "it has the latest payload")
					s.revive(0)
					starts = 0
				}
			},
			"": func(t *rapid.T) { require.LessOrEqual(t, starts, int64(work.MaxCrashes)) },
		})
	})
}

func TestNoPeriodHasMoreStartsThanTheRate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, per := rapid.IntRange(1, 300).Draw(t, "n"), time.Duration(rapid.IntRange(10, 2000).Draw(t, "milliseconds"))*time.Millisecond
		r, settings := newRate(n, per), &state{}
		var starts []int64
		now := time.Hour.Microseconds()
		for _, gap := range rapid.SliceOfN(rapid.Int64Range(0, 3*r.interval+r.slack), 50, 500).Draw(t, "gaps") {
			now += gap
			for settings.admit(r, now) {
				starts = append(starts, now)
			}
		}
		for i := n; i < len(starts); i++ {
			require.GreaterOrEqual(t, starts[i]-starts[i-n], per.Microseconds())
		}
	})
}

func TestRetriesAreSpreadOut(t *testing.T) {
	delay := func(jitter float64) time.Duration {
		d, _ := work.Retries{Max: 1, Backoff: time.Second, Jitter: jitter}.After(work.Failed, 1, 0, true)
		return d
	}
	require.Equal(t, time.Second, delay(0))
	require.Equal(t, 1500*time.Millisecond, delay(1))
}
