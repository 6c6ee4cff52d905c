package store

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/lock/driver"
)

var (
	probeVersion = statement("probe_version", dialect.Sessions)
	probeWriters = statement("probe_writers", dialect.Clusters)
)

// lookalikes speak a supported server's protocol, and are known by a mark in their version.
var lookalikes = []struct {
	dialect       dialect.Dialect
	mark, product string
}{
	{dialect.MySQL, "-tidb-", "TiDB"},
	{dialect.MySQL, "-vitess", "Vitess"},
	{dialect.MySQL, "-planetscale", "Vitess"},
	{dialect.Postgres, "cockroachdb", "CockroachDB"},
	{dialect.Postgres, "-yb-", "YugabyteDB"},
}

var errCharset = fmt.Errorf("%w: the connection's character set does not keep ASCII as it is, so keys would be stored as other bytes; "+
	"take character_set_connection and collation_connection out of the DSN, or set them to utf8mb4", driver.ErrUnsupported)

// Vet refuses a server on which a row lock may exclude nobody. It asks through q, so
// that a caller's transaction needs no second connection.
func (s *Store) Vet(ctx context.Context, q Querier) error {
	if err := s.pool.vetProduct(ctx, q); err != nil {
		return err
	}
	return s.vetWriters(ctx, q)
}

// vetProduct has a statement of its own, since a lookalike may fail the probe.
// A pool asks until it has a good answer.
func (p *pool) vetProduct(ctx context.Context, q Querier) error {
	if p.genuine.Load() || !probeVersion.In(p.backend.Dialect) {
		return nil
	}
	var version string
	var keepsASCII bool
	switch err := q.Query(ctx, probeVersion, Into(&version, &keepsASCII)); {
	case errors.Is(err, errNoQueries): // sqldb.Tx promises no queries, and a Postgres guard needs no other
		return nil
	case err != nil:
		return err
	}
	for _, l := range lookalikes {
		if l.dialect == p.backend.Dialect && strings.Contains(strings.ToLower(version), l.mark) {
			return fmt.Errorf("%w: the server is %s (%q), whose locks may exclude nobody; keep the locks on Postgres, MySQL or MariaDB",
				ErrLookalike, l.product, version)
		}
	}
	if !keepsASCII {
		return errCharset
	}
	p.genuine.Store(true)
	return nil
}

func (s *Store) vetWriters(ctx context.Context, q Querier) error {
	p := s.pool
	// The query is slow and a cluster stays one, so a pool asks until it has a good answer.
	if s.options.SingleWriter || p.singleWriter.Load() || !probeWriters.In(p.backend.Dialect) {
		return nil
	}
	several := false
	err := q.Query(ctx, probeWriters, func(Scan) error { several = true; return nil })
	if several {
		return errWriters
	}
	if err == nil {
		p.singleWriter.Store(true)
	}
	return err
}
