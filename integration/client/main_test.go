// Package client tests the root package on real servers.
package client

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
)

func TestMain(m *testing.M) {
	proc.Register("migrator", migrator)
	proc.Dispatch()
	m.Run()
}

// A replica is a client with a pool of its own.
type replica struct {
	*sqllock.Client
	pool target.Client
}

func open(t *testing.T, tg target.Target, opts ...sqllock.Option) replica {
	pool := tg.ForQueries().Connect(t)
	c, err := sqllock.Open(t.Context(), pool.Handle, append(opts, sqllock.WithStrategy(dburl.Strategy(tg.Strategy)), sqllock.WithNamespace("shop"))...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close(context.Background())) })
	return replica{c, pool}
}
