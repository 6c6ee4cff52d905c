package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"text/tabwriter"
	"time"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite" // for its version

	"github.com/sqllock/sqllock/integration/internal/servers"
)

// startTimeout allows for pulling images.
const startTimeout = 10 * time.Minute

// server is one shared server.
type server struct {
	admin   servers.Database
	origin  string
	version string
	// containerIP is a container's address as other containers see it.
	containerIP string
}

// fleet is the run's shared servers.
type fleet struct {
	docker func() bool

	mu      sync.Mutex
	servers map[servers.Kind]server
	closers []func() error
}

func (f *fleet) start(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	f.servers = map[servers.Kind]server{}
	f.docker = sync.OnceValue(func() bool { return dockerAnswers(ctx) })

	group, ctx := errgroup.WithContext(ctx)
	for _, chain := range [][]servers.Kind{{servers.Postgres, servers.PgBouncer}, {servers.MySQL}, {servers.MariaDB}} {
		group.Go(func() error {
			var upstream server
			for _, kind := range chain {
				s, err := f.add(ctx, kind, upstream)
				if err != nil {
					return fmt.Errorf("no %s server (set %s, or see docs/testing.md): %w", kind, kind.Env(), err)
				}
				upstream = s
			}
			return nil
		})
	}
	return group.Wait()
}

// add obtains a server and checks that it answers. pg is PgBouncer's Postgres.
func (f *fleet) add(ctx context.Context, kind servers.Kind, pg server) (s server, err error) {
	switch url := os.Getenv(kind.Env()); {
	case url != "":
		s.origin = kind.Env()
		s.admin, err = servers.Parse(kind, url)
	// A PgBouncer in a container can reach only a Postgres in one.
	case (kind != servers.PgBouncer || pg.containerIP != "") && f.docker():
		s, err = f.startContainer(ctx, kind, pg)
	default:
		s, err = f.startLocal(ctx, kind, pg)
	}
	if err != nil {
		return s, err
	}
	if s.version, err = s.admin.Version(ctx); err != nil {
		return s, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.servers[kind] = s
	return s, nil
}

func (f *fleet) startLocal(ctx context.Context, kind servers.Kind, pg server) (s server, err error) {
	var local *servers.Local
	if kind == servers.PgBouncer {
		local, err = servers.LaunchPgBouncer(ctx, pg.admin)
	} else {
		local, err = servers.Launch(ctx, kind)
	}
	if err != nil {
		return s, err
	}
	f.onClose(local.Close)
	return server{admin: local.Admin(), origin: "local program"}, nil
}

func (f *fleet) onClose(closer func() error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closers = append(f.closers, closer)
}

func (f *fleet) close() (err error) {
	for _, closer := range slices.Backward(f.closers) {
		err = errors.Join(err, closer())
	}
	return err
}

func (f *fleet) env() []string {
	var env []string
	for _, kind := range servers.Kinds() {
		env = append(env, kind.Env()+"="+f.servers[kind].admin.URL())
	}
	return env
}

func (f *fleet) report(w io.Writer) error {
	sqlite, err := sqliteVersion()
	if err != nil {
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "Servers tested:")
	for _, kind := range servers.Kinds() {
		fmt.Fprintf(table, "  %s\t%s\t%s\n", kind, f.servers[kind].version, f.servers[kind].origin)
	}
	fmt.Fprintf(table, "  sqlite\t%s\tembedded\n", sqlite)
	return table.Flush()
}

func sqliteVersion() (version string, err error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return "", err
	}
	defer db.Close()
	err = db.QueryRow("SELECT sqlite_version()").Scan(&version)
	return version, err
}
