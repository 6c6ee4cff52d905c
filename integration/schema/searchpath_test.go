package schema

import (
	"context"
	"database/sql"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/txlock"
)

var postgres = target.Databases(servers.Postgres, servers.PgBouncer)

// roles are two logins with the same rights. Only worker has a schema of its name.
type roles struct {
	worker, web target.Target
	own         string // worker's name, and its schema's
	admin       target.Client
}

func eachRoles(t *testing.T, fn func(*testing.T, roles)) {
	eachEmpty(t, postgres, func(t *testing.T, tg target.Target) {
		tg = tg.ForQueries()
		r, superuser := roles{worker: tg, web: tg, own: tg.Server.User()}, tg
		superuser.Server = tg.Server.Admin()
		r.admin = superuser.Connect(t)
		web := r.own + "_web"
		r.admin.MustExec(t, "CREATE USER "+web+" PASSWORD 'web' IN ROLE "+r.own)
		t.Cleanup(func() {
			_, err := r.admin.Exec("DROP OWNED BY " + web + " CASCADE; DROP USER " + web)
			require.NoError(t, err)
		})
		r.admin.MustExec(t, "CREATE SCHEMA AUTHORIZATION "+r.own+"; ALTER DEFAULT PRIVILEGES FOR ROLE "+web+" GRANT ALL ON TABLES TO "+r.own)
		r.web.Server = tg.Server.With("user", web).With("password", "web")
		fn(t, r)
	})
}

// install makes a set of tables in a schema.
func install(t *testing.T, tg target.Target, schema string) {
	require.NoError(t, migrations.Up(bounded(t), tg.Connect(t, sqldb.WithSchema(schema)).Handle))
}

func (r roles) sets(t *testing.T) int64 {
	return r.admin.Int(t, "SELECT count(DISTINCT relnamespace) FROM pg_class WHERE relname LIKE 'sqllock%'")
}

func (r roles) requireRefusal(t *testing.T, err error) {
	t.Helper()
	require.ErrorIs(t, err, lock.ErrUnsupported)
	for _, want := range []string{`schema "public"`, `schema "` + r.own + `"`, "sqldb.WithSchema", "--schema"} {
		require.ErrorContains(t, err, want)
	}
}

func begin(t *testing.T, db *sql.DB, statements ...string) *sql.Tx {
	tx, err := db.BeginTx(bounded(t), nil)
	require.NoError(t, err)
	t.Cleanup(func() { tx.Rollback() })
	for _, s := range statements {
		_, err = tx.Exec(s)
		require.NoError(t, err)
	}
	return tx
}

func requireExclusion(t *testing.T, holder, other target.Client) {
	t.Helper()
	require.NoError(t, holder.Locker(t).TryDo(bounded(t), "k", func(context.Context) error {
		require.ErrorIs(t, other.Locker(t).TryDo(bounded(t), "k", target.Nothing), lock.ErrBusy)
		return nil
	}))
}

// execOnly is a transaction that cannot be queried.
type execOnly struct{ sqldb.Tx }

func TestTwoSetsChosenByRoleAreRefused(t *testing.T) {
	eachRoles(t, func(t *testing.T, r roles) {
		install(t, r.worker, r.own)
		install(t, r.web, "public")
		ctx := bounded(t)
		elsewhere, err := lock.New(memory.New())
		require.NoError(t, err)
		defer elsewhere.Close(ctx)

		for _, tg := range []target.Target{r.worker, r.web} {
			for _, tg.Pair = range target.Pairs(tg.Kind) {
				r.requireRefusal(t, tg.Connect(t).Locker(t).TryDo(ctx, "k", target.Nothing))
			}
			c := tg.Connect(t, sqldb.WithoutReaper())
			r.requireRefusal(t, migrations.Up(ctx, c.Handle))
			r.requireRefusal(t, migrations.Down(ctx, c.Handle))

			tx := begin(t, c.DB)
			r.requireRefusal(t, txlock.Lock(ctx, c.Handle, tx, "k"))
			r.requireRefusal(t, txlock.Lock(ctx, c.Handle, execOnly{tx}, "k"))
			r.requireRefusal(t, elsewhere.Do(ctx, "k", func(ctx context.Context) error { return fence.Guard(ctx, c.Handle, tx) }))
			requests, err := idempotency.New(c.Handle)
			require.NoError(t, err)
			_, err = requests.DoIn(ctx, tx, idempotency.Request{Scope: "s", Key: "k"}, func(context.Context) ([]byte, error) { return nil, nil })
			r.requireRefusal(t, err)
			require.NoError(t, requests.Close(ctx))
			require.NoError(t, tx.Rollback())

			// A transaction with a path of its own is served, and vouches for no other use.
			tx = begin(t, c.DB, "SET LOCAL search_path = public")
			require.NoError(t, txlock.Lock(ctx, c.Handle, tx, "k"))
			require.NoError(t, tx.Rollback())
			_, err = migrations.Check(ctx, c.Handle)
			r.requireRefusal(t, err)
			require.Contains(t, admin.Doctor(ctx, c.Handle), admin.Finding{Check: "schema", Level: admin.Bad, Detail: err.Error()})
		}

		remedy := sqldb.WithSchema("public")
		requireExclusion(t, r.worker.Connect(t, remedy), r.web.Connect(t, remedy))
	})
}

func TestSecondRoleDoesNotStartASecondSet(t *testing.T) {
	eachRoles(t, func(t *testing.T, r roles) {
		require.NoError(t, migrations.Up(bounded(t), r.worker.Connect(t).Handle))
		web := r.web.Connect(t)
		r.requireRefusal(t, migrations.Up(bounded(t), web.Handle))
		r.requireRefusal(t, web.Locker(t).TryDo(bounded(t), "k", target.Nothing))
		require.EqualValues(t, 1, r.sets(t))

		// The one set keeps working for whoever reaches it.
		requireCurrent(t, r.worker)
		r.admin.MustExec(t, "ALTER DATABASE "+r.own+` SET search_path = "$user", public, `+r.own)
		if r.web.Kind == servers.Postgres { // PgBouncer keeps its old sessions
			requireExclusion(t, r.worker.Connect(t), r.web.Connect(t))
		}
	})
}

func TestRolesThatMigrateAtOnceMakeOneSet(t *testing.T) {
	eachRoles(t, func(t *testing.T, r roles) {
		ctx, results := bounded(t), make(chan error)
		for _, c := range []target.Client{r.worker.Connect(t), r.web.Connect(t)} {
			go func() { results <- migrations.Up(ctx, c.Handle) }()
		}
		for range 2 {
			if err := <-results; err != nil {
				r.requireRefusal(t, err)
			}
		}
		require.EqualValues(t, 1, r.sets(t))
	})
}

// CREATE would use worker's empty schema, which comes first on its path.
func TestUpgradeStaysWithTheTables(t *testing.T) {
	eachRoles(t, func(t *testing.T, r roles) {
		install(t, r.worker, "public")
		r.admin.MustExec(t, "UPDATE sqllock_migrations SET version = 8; DROP TABLE sqllock_requests")
		require.NoError(t, migrations.Up(bounded(t), r.worker.Connect(t).Handle))
		require.EqualValues(t, 1, r.sets(t))
		requireCurrent(t, r.web)
		requireExclusion(t, r.worker.Connect(t), r.web.Connect(t))
	})
}

func TestTenantsWithExplicitPaths(t *testing.T) {
	eachRoles(t, func(t *testing.T, r roles) {
		r.admin.MustExec(t, "ALTER ROLE "+r.own+" SET search_path = "+r.own)
		for _, tg := range []target.Target{r.worker, r.web} {
			require.NoError(t, migrations.Up(bounded(t), tg.Connect(t).Handle))
			requireCurrent(t, tg)
		}
		require.EqualValues(t, 2, r.sets(t))
		require.NoError(t, r.worker.Connect(t).Locker(t).TryDo(bounded(t), "k", func(context.Context) error {
			return r.web.Connect(t).Locker(t).TryDo(bounded(t), "k", target.Nothing)
		}))
	})
}

func TestTenantAheadOfTheRoleOnThePath(t *testing.T) {
	eachRoles(t, func(t *testing.T, r roles) {
		install(t, r.worker, r.own)
		r.admin.MustExec(t, `CREATE SCHEMA "Tenant, 1" AUTHORIZATION `+r.own+"; ALTER ROLE "+r.own+`_web SET search_path = "Tenant, 1", "$user", public`)
		require.NoError(t, migrations.Up(bounded(t), r.web.Connect(t).Handle))
		requireCurrent(t, r.web)
		require.EqualValues(t, 2, r.sets(t))
	})
}
