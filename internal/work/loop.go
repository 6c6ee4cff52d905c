package work

import (
	"log/slog"

	"github.com/sqllock/sqllock/internal/loops"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
)

// A Loop looks for due work, round after round.
type Loop struct {
	// Name says whose it is, in the log and to a readiness check.
	Name  string
	Store *store.Store
	Log   func() *slog.Logger
	// Round does what there is to do now, and Sleep returns when there may be more.
	Round func() error
	Sleep func()
}

// Run runs the loop until the crew stops. A failure that no retry can mend stops the crew.
func (c *Crew) Run(l Loop) {
	retry := pause.InOutage()
	var failing, worked bool
	for c.Stopping.Err() == nil {
		err := l.Round()
		l.Store.NoteRound(l.Name, err)
		switch {
		case c.Stopping.Err() != nil:
			return
		case err == nil:
			retry.Reset()
			failing, worked = false, true
		case loops.Ends(err, worked):
			c.Stop(err)
			return
		default:
			if !failing {
				l.Log().Warn("sqllock: "+l.Name+" cannot reach its tables; retrying", "error", err)
			}
			failing = true
			_ = retry.Wait(c.Stopping)
		}
		l.Sleep()
	}
}
