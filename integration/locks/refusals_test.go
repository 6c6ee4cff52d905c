package locks

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb"
)

func TestAdvisoryRefusesATransactionPooler(t *testing.T) {
	target.Each(t, []target.Pair{{Strategy: "advisory", Kind: servers.PgBouncer}}, func(t *testing.T, tg target.Target) {
		for name, connect := range connectors(tg) {
			parallel(t, name, func(t *testing.T, key string) {
				err := connect(t, tg).Locker(t).Do(t.Context(), key, target.Nothing)
				requireOnly(t, err, lock.ErrUnsupported)
				require.ErrorContains(t, err, "PgBouncer")
				require.ErrorContains(t, err, "uniquekey")
				require.Empty(t, observe(t, tg).sessions("pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory')", ""))
			})
		}
	})
}

func TestSessionStrategiesRefuseSQLite(t *testing.T) {
	t.Parallel()
	for _, strategy := range []string{"forupdate", "advisory"} {
		_, err := lock.New(target.Empty(t, target.Pair{Strategy: strategy, Kind: target.SQLite}).Connect(t).Driver)
		requireOnly(t, err, lock.ErrUnsupported)
		require.ErrorContains(t, err, "use uniquekey")
	}
}

func TestGaleraIsRefusedUnlessVouchedFor(t *testing.T) {
	t.Parallel()
	tg := target.Target{
		Pair:   target.Pair{Strategy: "uniquekey", Kind: servers.MariaDB},
		Server: servers.StartGalera(t).NewDatabase(t),
	}
	require.NoError(t, migrations.Up(t.Context(), tg.Connect(t, sqldb.SingleWriter()).Handle))

	for _, l := range lockers(t, tg, sqldb.WithoutReaper()) {
		err := l.Do(t.Context(), "k", target.Nothing)
		requireOnly(t, err, lock.ErrUnsupported)
		require.ErrorContains(t, err, "Galera")
		require.ErrorContains(t, err, "sqldb.SingleWriter")
	}
	rivals := lockers(t, tg, sqldb.SingleWriter())
	for strategy, l := range lockers(t, tg, sqldb.SingleWriter()) {
		lease := target.Acquire(t, l, "k")
		requireBusy(t, rivals[strategy], "k")
		require.NoError(t, lease.Release(t.Context()))
	}
}
