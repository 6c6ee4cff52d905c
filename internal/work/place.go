package work

import (
	"context"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
)

// A Place is one among the transactions that the jobs and tasks of a pool share.
type Place struct {
	Store *store.Store
	// The wait ends with Stopping, or after Patience. The work is then put off, so that
	// another instance can have it.
	Stopping context.Context
	Patience time.Duration
}

func (p *Place) enter() error {
	ctx, cancel := context.WithTimeout(p.Stopping, p.Patience)
	defer cancel()
	switch err := p.Store.Queues().Work.Enter(ctx, time.Now()); {
	case err == nil:
		return nil
	case p.Stopping.Err() != nil:
		return fmt.Errorf("%w: this instance is stopping", txn.ErrNotStarted)
	}
	return fmt.Errorf("%w: other jobs and tasks have all the connections that they may take", txn.ErrNotStarted)
}

func (p *Place) leave() { p.Store.Queues().Work.Leave() }
