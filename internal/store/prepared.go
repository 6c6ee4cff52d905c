package store

import (
	"context"
	"database/sql"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
)

const (
	// maxPoolPrepared keeps clear of MySQL's limit, as each connection gets a copy.
	maxPoolPrepared = 16
	// prepareGap is how long a statement may wait to be prepared, and is then not tried again.
	prepareGap = pause.Silent
)

// preparedSet keeps the statements that run in the application's transactions prepared on
// its pool. Without it, MySQL's driver takes two round trips for each.
type preparedSet struct {
	mu    sync.Mutex
	ready map[string]*sql.Stmt
	tried map[string]time.Time
}

func newPreparedSet() *preparedSet {
	return &preparedSet{ready: map[string]*sql.Stmt{}, tried: map[string]time.Time{}}
}

// preparedIn returns a statement for tx, or nil. Preparing takes a connection, which a
// transaction must not wait for, so that happens in the background for later calls.
func (p *pool) preparedIn(ctx context.Context, tx *sql.Tx, text string) *sql.Stmt {
	if p.backend.Dialect.Has(dialect.DriverPrepares) { // pgx has its own cache, and a pooler forbids one
		return nil
	}
	set := p.prepared
	set.mu.Lock()
	ready := set.ready[text]
	switch last, seen := set.tried[text]; {
	case !seen && len(set.tried) < maxPoolPrepared: // a program that runs it once gains nothing
		set.tried[text] = time.Time{}
	case seen && ready == nil && time.Since(last) > 2*prepareGap:
		set.tried[text] = time.Now()
		go p.prepare(text)
	}
	set.mu.Unlock()
	if ready == nil {
		return nil
	}
	return tx.StmtContext(ctx, ready)
}

func (p *pool) prepare(text string) {
	ctx, cancel := context.WithTimeout(p.forDriver(context.Background()), prepareGap)
	defer cancel()
	if ready, err := p.backend.DB.PrepareContext(ctx, text); err == nil { //nolint:sqlclosecheck // it lasts as long as the pool
		p.prepared.mu.Lock()
		defer p.prepared.mu.Unlock()
		p.prepared.ready[text] = ready
	}
}

// close is called when the pool's last handle has gone.
func (set *preparedSet) close() {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, ready := range set.ready {
		go ready.Close() // it may wait for a connection, which a cleanup must not
	}
}
