package scheduler

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sqllock/sqllock/internal/work"
)

// Whatever happens to a job, each tick so far is in exactly one record of a first
// attempt or of a stretch, and no attempt is made twice.
func TestEveryTickIsAccountedForOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := &job{
			overlap:       rapid.Bool().Draw(t, "overlap"),
			transactional: rapid.Bool().Draw(t, "transactional"),
			retries:       retries{Retries: work.Retries{Max: rapid.IntRange(0, 2).Draw(t, "retries"), Backoff: time.Minute}},
			catchUp:       rapid.IntRange(1, 4).Draw(t, "catch-up"),
			window:        time.Duration(rapid.IntRange(1, 90).Draw(t, "window")) * time.Minute,
		}
		began := at(t, "2026-03-08T05:00:00Z") // two hours before the clocks change
		schedule := mustParse(t, "CRON_TZ=America/New_York "+rapid.SampledFrom([]string{"*/5 * * * *", "10,50 1-4 * * *", "@every 7m"}).Draw(t, "spec"))
		st := &state{now: began}
		st.adopt(schedule, began)
		running := func(t *rapid.T) *entry {
			all := slices.DeleteFunc(slices.Clone(st.open), func(e *entry) bool { return e.Outcome != Running })
			require.True(t, j.overlap || len(all) <= 1, "it overlaps itself")
			if len(all) == 0 {
				t.Skip()
			}
			return all[rapid.IntRange(0, len(all)-1).Draw(t, "run")]
		}
		claims := 0
		t.Repeat(map[string]func(*rapid.T){
			"wait": func(t *rapid.T) {
				st.now = st.now.Add(time.Duration(rapid.IntRange(1, 5000).Draw(t, "seconds")) * time.Second)
			},
			"claim": func(t *rapid.T) {
				claims++
				if e := st.claim(j, fmt.Sprint(claims), "", time.Time{}); e != nil {
					require.False(t, e.Tick.After(st.now), "it runs early")
					require.True(t, e.Attempt > 1 || e.OnDemand || st.now.Sub(e.Tick) < j.window, "it runs too late")
					require.True(t, e.OnDemand || !st.paused, "it runs while paused")
					require.LessOrEqual(t, e.Attempt, j.retries.Max+1+int(number(j.transactional))*(work.MaxCrashes-1))
				}
			},
			"skip": func(t *rapid.T) { st.skip(j, running(t), st.now) },
			"settle": func(t *rapid.T) {
				st.settle(running(t), ending{outcome: rapid.SampledFrom([]Outcome{Succeeded, Failed, Crashed}).Draw(t, "outcome"), retries: j.retries})
			},
			"pause":   func(*rapid.T) { st.pause() },
			"resume":  func(*rapid.T) { st.resume() },
			"run now": func(*rapid.T) { st.now = st.now.Add(time.Millisecond); st.runNow() },
		})

		var want, got []time.Time
		for tick := schedule.Next(began); !tick.After(st.lastTick); tick = schedule.Next(tick) {
			want = append(want, tick.UTC())
		}
		seen := map[string]bool{}
		for _, e := range st.written {
			require.False(t, seen[e.key()], "two records of one attempt")
			seen[e.key()] = true
			for tick := e.Tick; e.Attempt <= 1 && !e.OnDemand && !tick.After(e.LastTick); tick = schedule.Next(tick) {
				got = append(got, tick.UTC())
			}
		}
		slices.SortFunc(got, time.Time.Compare)
		require.Equal(t, want, got)
	})
}

func TestMovingAJobDoesNotRunBoth(t *testing.T) {
	for _, c := range []struct{ added, movedAt, to, next string }{
		{"01T01:00", "01T01:30", "0 3 * * *", "01T03:00"},
		{"01T01:00", "01T02:30", "0 3 * * *", "02T03:00"},
		{"01T01:00", "01T04:00", "0 3 * * *", "02T03:00"},
		{"01T02:10", "01T02:30", "0 3 * * *", "01T03:00"}, // 02:00 never ran
		{"01T01:00", "01T02:30", "0 * * * *", "01T03:00"},
	} {
		when := func(text string) time.Time { return at(t, "2026-06-"+text+":00Z") }
		st := &state{now: when(c.movedAt)}
		st.adopt(mustParse(t, "0 2 * * *"), when(c.added))
		st.claim(&job{catchUp: 1, window: time.Hour}, "owner", "", time.Time{})
		st.recent = st.written
		st.adopt(mustParse(t, c.to), st.now)
		require.Equal(t, when(c.next), st.next(), "%+v", c)
	}
}
