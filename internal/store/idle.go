package store

import (
	"context"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock/driver"
)

// A statement whose reply is lost may not be safe to send again. So a connection that
// has died while it was idle has to be found out before it is used.
const (
	// After lookAfter we look for the server's goodbye on the socket, which takes no round trip.
	lookAfter = time.Millisecond
	// A firewall forgets a connection without a word, so after pingAfter we ask. Where we
	// cannot look at the socket, we ask after pingBlindAfter.
	pingAfter      = 45 * time.Second
	pingBlindAfter = time.Second
)

var errDiedIdle = failure{Broken, fmt.Errorf("%w: the connection was closed while it was idle", driver.ErrUnavailable)}

// confirm returns a Broken failure unless a connection that has rested is still of use.
func (c *Conn) confirm(ctx context.Context, taken *slot) error {
	if !c.probed && taken.Rested < pingBlindAfter || taken.Rested < lookAfter && !taken.Doubted {
		return nil
	}
	if !c.probed { // it was opened for a caller who was served sooner by another
		c.inspect()
	}
	if c.pool.Closed() {
		return errDiedIdle // and no other will be opened
	}
	if !c.pool.backend.Dialect.Has(dialect.Sessions) {
		return nil
	}
	silent, known := isSilent(c.wire.Socket)
	switch {
	case known && !silent:
		return errDiedIdle
	case !taken.Doubted && (taken.Rested < pingBlindAfter || known && taken.Rested < pingAfter):
		return nil
	}
	// A caller that hangs up must not cost the connection.
	asking, cancel := context.WithTimeout(context.WithoutCancel(ctx), pause.Stalled)
	defer cancel()
	if c.Ping(asking) != nil {
		return errDiedIdle
	}
	return nil
}
