package target

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/migrations"
)

// creating limits the databases that are being made at once. All of a package's tests begin
// by making one, and together they would keep the renewals of other tests off the processor.
var creating = make(chan struct{}, 2)

var (
	prototypes   = map[servers.Kind]string{}
	prototypesMu sync.Mutex
)

// prototype returns the name of a migrated database on the shared server, which is quicker
// to copy than to migrate again.
func prototype(t testing.TB, kind servers.Kind) string {
	t.Helper()
	if kind == servers.PgBouncer { // it would keep a connection, and so block the copies
		kind = servers.Postgres
	}
	prototypesMu.Lock()
	defer prototypesMu.Unlock()
	if prototypes[kind] == "" {
		name := "test_schema_" + schemaDigest(t)
		Target{Pair: Pair{Kind: kind}, Server: servers.Shared(t, kind).Prototype(t, name)}.Migrated(t)
		prototypes[kind] = name
	}
	return prototypes[kind]
}

// schemaDigest changes with the migrations, which may be edited while a server runs.
func schemaDigest(t testing.TB) string {
	names, err := fs.Glob(migrations.Files, "*/*.up.sql")
	require.NoError(t, err)
	digest := sha256.New()
	for _, name := range names {
		text, err := fs.ReadFile(migrations.Files, name)
		require.NoError(t, err)
		digest.Write(text)
	}
	return fmt.Sprintf("%x", digest.Sum(nil)[:6])
}
