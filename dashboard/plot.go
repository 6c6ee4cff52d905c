package dashboard

import (
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/scheduler"
)

// A plot has a bar for each run, the oldest first.
type plot struct {
	Title, Note string
	Median, Max time.Duration
	First, Last time.Time
	Bars        []bar
}

// A bar's place and size are percentages, so that the plot fits any width.
type bar struct {
	scheduler.Record
	Value                       time.Duration
	X, Middle, Y, Width, Height string
}

func plots(history []scheduler.Record) (all []plot) {
	var took, late []bar
	for _, r := range slices.Backward(history) {
		if r.Attempt == 0 || r.Outcome == scheduler.Pending {
			continue
		}
		if r.Outcome != scheduler.Running {
			took = append(took, bar{Record: r, Value: r.Duration})
		}
		if r.Attempt == 1 && !r.OnDemand { // a retry or a rerun is late on purpose
			late = append(late, bar{Record: r, Value: max(r.Start.Sub(r.Tick), 0)})
		}
	}
	for _, p := range []plot{{Title: "Duration", Note: "of each attempt", Bars: took}, {Title: "Lateness", Note: "from tick to start", Bars: late}} {
		if len(p.Bars) > 0 {
			p.layOut()
			all = append(all, p)
		}
	}
	return all
}

func (p *plot) layOut() {
	var values []time.Duration
	for _, b := range p.Bars {
		values = append(values, b.Value)
	}
	slices.Sort(values)
	n := len(values)
	p.Median, p.Max = (values[(n-1)/2]+values[n/2])/2, values[n-1]
	p.First, p.Last = p.Bars[0].Tick, p.Bars[len(p.Bars)-1].Tick

	percent := func(f float64) string { return fmt.Sprintf("%.2f%%", f) }
	step := 100 / float64(max(len(p.Bars), 12))
	for i := range p.Bars {
		b := &p.Bars[i]
		height := max(100*float64(b.Value)/float64(max(p.Max, 1)), 1.5)
		b.X, b.Middle, b.Width = percent((float64(i)+0.12)*step), percent((float64(i)+0.5)*step), percent(0.76*step)
		b.Y, b.Height = percent(100-height), percent(height)
	}
}
