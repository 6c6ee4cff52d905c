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

// A timeline is one job under an instance that runs everything on time.
type timeline struct {
	state
	job job
	ran []time.Time
}

func newTimeline(s Schedule, now time.Time) *timeline {
	l := &timeline{state: state{now: now}, job: job{catchUp: 1}}
	l.adopt(s, now)
	return l
}

func (l *timeline) runUntil(end time.Time) {
	for due := l.due(); !due.IsZero() && !due.After(end); due = l.due() {
		l.now = later(l.now, due)
		if e := l.claim(&l.job, fmt.Sprint(len(l.ran)), "", time.Time{}); e != nil {
			l.ran = append(l.ran, e.Tick)
			l.settle(e, ending{outcome: Succeeded})
		}
	}
	l.now = end
}

func (l *timeline) change(s Schedule) {
	l.recent = slices.Clone(l.written)
	l.adopt(s, l.now)
}

func (l *timeline) outcomes() (all []string) {
	for _, e := range l.written {
		all = append(all, fmt.Sprint(e.Tick.Format("02T15:04 "), e.Outcome))
	}
	slices.Sort(all)
	return all
}

// A period is a family of specs with about one interval.
type period struct {
	format string
	length time.Duration
}

var periods = []period{{"%[1]d * * * *", time.Hour}, {"%d %d * * *", 24 * time.Hour}, {"%d %d * * %d", 7 * 24 * time.Hour}}

func (p period) draw(t *rapid.T) Schedule {
	zone := rapid.SampledFrom([]string{"UTC", "America/New_York", "Europe/London", "Asia/Kolkata", "Pacific/Auckland"}).Draw(t, "zone")
	fields := []any{rapid.IntRange(0, 59).Draw(t, "minute"), rapid.IntRange(0, 23).Draw(t, "hour"), rapid.IntRange(0, 6).Draw(t, "weekday")}
	s, err := Parse("CRON_TZ=" + zone + " " + fmt.Sprintf(p.format, fields[:slices.Index(periods, p)+1]...))
	require.NoError(t, err)
	return s
}

func drawWait(t *rapid.T, most time.Duration) time.Duration {
	return time.Duration(rapid.Int64Range(1, int64(most/time.Second)).Draw(t, "seconds")) * time.Second
}

// A change of the clocks makes a day, or an hour, up to an hour longer.
func slack(p period) time.Duration { return min(p.length/2, 2*time.Hour) }

func TestChangesOfSpecLeaveNoPeriodOut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := rapid.SampledFrom(periods).Draw(t, "period")
		l := newTimeline(p.draw(t), time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(drawWait(t, 365*24*time.Hour)))
		l.runUntil(l.now.Add(2 * p.length))
		for range rapid.IntRange(1, 6).Draw(t, "changes") {
			l.runUntil(l.now.Add(drawWait(t, rapid.SampledFrom([]time.Duration{p.length / 8, 2 * p.length}).Draw(t, "pace"))))
			l.change(p.draw(t))
		}
		l.runUntil(l.now.Add(3 * p.length))
		for i := 1; i < len(l.ran); i++ {
			gap := l.ran[i].Sub(l.ran[i-1])
			require.LessOrEqual(t, gap, p.length*3/2+slack(p), l.outcomes())
			require.GreaterOrEqual(t, gap, max(p.length/2-slack(p), time.Second), l.outcomes())
		}
		require.Empty(t, l.open)
	})
}

func TestTheOldTickRunsWhenTheNewOneIsFarOff(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from, to := rapid.SampledFrom(periods).Draw(t, "from"), rapid.SampledFrom(periods).Draw(t, "to")
		old, s := from.draw(t), to.draw(t)
		l := newTimeline(old, time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).Add(drawWait(t, 365*24*time.Hour)))
		l.runUntil(l.now.Add(2*from.length + drawWait(t, from.length)))
		before, last, oldNext, first := len(l.ran), l.ran[len(l.ran)-1], l.next(), s.Next(l.now).UTC()
		l.change(s)
		l.runUntil(first)

		longest := max(old.intervalAt(last), s.intervalAt(first.Add(-time.Second)))
		if first.Sub(last) > longest*3/2 {
			require.Equal(t, oldNext, l.ran[before])
		}
		for _, tick := range l.ran[before:] {
			require.Contains(t, []time.Time{oldNext, first}, tick)
		}
	})
}

func TestMovingANightlyJob(t *testing.T) {
	newYork, london := mustParse(t, "CRON_TZ=America/New_York 0 2 * * *"), mustParse(t, "CRON_TZ=Europe/London 0 2 * * *")
	when := func(text string) time.Time { return at(t, "2026-01-"+text+":00Z") }
	for name, c := range map[string]struct {
		then func(*timeline)
		want []string
	}{
		"to London":           {func(l *timeline) { l.change(london) }, []string{"02T07:00 succeeded", "03T02:00 succeeded"}},
		"and back":            {func(l *timeline) { l.change(london); l.change(newYork) }, []string{"02T07:00 succeeded"}},
		"and paused":          {func(l *timeline) { l.change(london); l.pause(); l.now = when("02T07:10"); l.resume() }, []string{"02T07:00 paused", "03T02:00 succeeded"}},
		"during a pause":      {func(l *timeline) { l.pause(); l.change(london); l.now = when("02T04:01"); l.resume() }, []string{"02T07:00 succeeded", "03T02:00 succeeded"}},
		"and then off":        {func(l *timeline) { l.change(london); l.now = when("02T20:00") }, []string{"02T07:00 missed", "03T02:00 succeeded"}},
		"while it is overdue": {func(l *timeline) { l.now = when("02T07:10"); l.change(london) }, []string{"02T07:00 succeeded", "03T02:00 succeeded"}},
	} {
		l := newTimeline(newYork, when("01T00:00"))
		l.runUntil(when("02T04:00"))
		c.then(l)
		l.runUntil(when("03T03:00"))
		require.Equal(t, append([]string{"01T07:00 succeeded"}, c.want...), l.outcomes(), name)
	}
}

func TestMovingAJobThatIsPausedNewOrRetrying(t *testing.T) {
	when := func(text string) time.Time { return at(t, "2026-01-"+text+":00Z") }
	two, three := mustParse(t, "0 2 * * *"), mustParse(t, "0 3 * * *")
	for resumed, want := range map[string][]string{
		"01T02:30": {"01T02:00 succeeded", "01T03:00 skipped"},
		"09T01:00": {"01T02:00 succeeded", "02T02:00 paused", "09T03:00 succeeded"},
	} {
		l := newTimeline(two, when("01T00:00"))
		l.runUntil(when("01T02:30"))
		l.pause()
		l.now = when(resumed)
		l.change(three)
		l.resume()
		l.runUntil(l.now.Add(9 * time.Hour))
		require.Equal(t, want, l.outcomes())
	}

	l := newTimeline(mustParse(t, "CRON_TZ=America/New_York 0 2 * * *"), when("01T07:30"))
	l.runUntil(when("02T04:00"))
	l.change(mustParse(t, "CRON_TZ=Europe/London 0 2 * * *"))
	l.runUntil(when("03T03:00"))
	require.Equal(t, []string{"02T07:00 succeeded", "03T02:00 succeeded"}, l.outcomes())
}

func TestADefaultRetrySkipsNoTick(t *testing.T) {
	l := newTimeline(mustParse(t, "* * * * *"), at(t, "2026-01-01T00:00:00Z"))
	l.job.transactional, l.job.retries = true, retries{Retries: work.DefaultRetries, untilNextTick: true}
	for range 4 {
		l.now = later(l.now, l.due())
		e := l.claim(&l.job, "owner", "", time.Time{})
		l.now = l.now.Add(25 * time.Second)
		l.skip(&l.job, e, l.now)
		l.settle(e, ending{outcome: Failed, retries: l.job.retries})
	}
	require.Contains(t, l.outcomes(), "01T00:02 failed")
}

func TestASkippedTickHidesNoneOfALaterSpec(t *testing.T) {
	l := newTimeline(mustParse(t, "0 0 25 * *"), at(t, "2026-02-24T00:00:00Z"))
	l.runUntil(at(t, "2026-02-26T12:00:00Z"))
	l.change(mustParse(t, "0 0 1 * *"))
	l.change(mustParse(t, "@daily"))
	l.runUntil(at(t, "2026-03-01T12:00:00Z"))
	require.Equal(t, []string{"01T00:00 succeeded", "25T00:00 succeeded", "27T00:00 succeeded", "28T00:00 succeeded"}, l.outcomes())
}

func TestOnlyTheTicksDuringAPauseArePaused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := rapid.SampledFrom(periods).Draw(t, "period")
		l := newTimeline(p.draw(t), time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC))
		l.now = l.now.Add(drawWait(t, 5*p.length))
		paused := l.now
		l.pause()
		l.now = l.now.Add(drawWait(t, 2*p.length))
		resumed := l.now
		l.resume()
		l.runUntil(l.now.Add(p.length))
		for _, e := range l.written {
			require.Equal(t, e.Tick.After(paused) && !e.LastTick.After(resumed), e.Outcome == Paused, l.outcomes())
		}
		require.Empty(t, l.open)
	})
}

func TestShutdownsUseUpNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := &job{catchUp: 1, transactional: rapid.Bool().Draw(t, "transactional")}
		j.retries.Retries = work.Retries{Max: rapid.IntRange(1, 3).Draw(t, "retries")}
		st := &state{now: time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)}
		s, err := Parse("@daily")
		require.NoError(t, err)
		st.adopt(s, st.now.Add(-time.Second))
		count := map[Outcome]int{}
		for e := st.claim(j, "owner", "", time.Time{}); e != nil; e = st.claim(j, "owner", "", time.Time{}) {
			outcome := rapid.SampledFrom([]Outcome{Failed, Stopped}).Draw(t, "outcome")
			st.settle(e, ending{outcome: outcome, retries: j.retries, stops: count[Stopped]})
			count[e.Outcome]++
		}
		require.Equal(t, j.retries.Max+1, count[Failed])
		require.Zero(t, count[Crashed])
	})
}
