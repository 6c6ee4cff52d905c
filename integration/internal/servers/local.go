package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sqllock/sqllock/integration/internal/child"
)

// StockEnv is set by benchmarks, to leave the shared servers with the settings that they ship with.
const StockEnv = "SQLLOCK_TEST_STOCK"

// adminPassword is the superuser's password on local servers.
const adminPassword = "sqllock"

// engine is what differs between kinds of local server.
type engine interface {
	program() string
	// prepare creates the server's files and returns the superuser's way in.
	prepare(ctx context.Context, l *Local) (Database, error)
	args(l *Local) []string
	// thrift has the flags that save work on a server that is never killed.
	thrift() []string
	// quit is the quickest signal that leaves nothing outside the workspace.
	quit() syscall.Signal
}

var engines = map[Kind]engine{Postgres: postgres{}, MySQL: mysql{}, MariaDB: mariadb{}, PgBouncer: pgbouncer{}}

type config struct {
	kind     Kind
	private  bool // small, and able to have replicas
	replica  bool
	upstream Database // a replica's primary, or PgBouncer's Postgres
}

// Local is a server run from local programs. Tests use [Start].
type Local struct {
	config
	engine  engine
	flags   []string // after the engine's own arguments
	dir     workspace
	port    int
	claim   io.Closer
	admin   Database
	process *child.Process
}

// Launch runs a Postgres, MySQL or MariaDB to be shared. ctx bounds the start alone.
func Launch(ctx context.Context, kind Kind) (*Local, error) {
	return launch(ctx, config{kind: kind})
}

// LaunchPgBouncer runs a PgBouncer to be shared, given a superuser of its Postgres.
func LaunchPgBouncer(ctx context.Context, pg Database) (*Local, error) {
	return launch(ctx, config{kind: PgBouncer, upstream: pg})
}

func launch(ctx context.Context, c config) (_ *Local, err error) {
	port, claim, err := claimPort()
	if err != nil {
		return nil, err
	}
	l := &Local{config: c, engine: engines[c.kind], port: port, claim: claim}
	defer func() {
		if err != nil {
			err = errors.Join(err, l.Close())
		}
	}()
	dir, err := Scratch()
	if err != nil {
		return nil, err
	}
	l.dir = workspace(dir)
	if l.admin, err = l.engine.prepare(ctx, l); err != nil {
		return nil, err
	}
	l.admin.Kind, l.admin.Addr, l.admin.admin = c.kind, loopback(port), l.admin.user
	return l, l.run(ctx)
}

// Admin returns the superuser's way in.
func (l *Local) Admin() Database { return l.admin }

func (l *Local) args() []string {
	if l.private || os.Getenv(StockEnv) != "" {
		return slices.Concat(l.engine.args(l), l.flags)
	}
	return slices.Concat(l.engine.args(l), l.engine.thrift(), l.flags)
}

// run starts the server and returns when it accepts queries.
func (l *Local) run(ctx context.Context) error {
	log, err := os.OpenFile(l.dir.path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, err := l.dir.command(l.kind, l.engine.program(), l.args()...)
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = log, log
	process, err := child.Start(cmd, l.engine.quit())
	if err != nil {
		return err
	}
	l.process = process

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	err = poll(ctx, func() error {
		if process.Exited() {
			cancel(errors.New(cmd.ProcessState.String()))
		}
		return l.admin.exec(ctx, "SELECT 1")
	})
	if err != nil {
		return fmt.Errorf("%s did not start: %w\n%s", l.kind, err, l.logTail())
	}
	return nil
}

// Close stops the server and deletes its files.
func (l *Local) Close() error {
	if l.process != nil {
		l.process.Signal(l.engine.quit())
		select {
		case <-l.process.Done():
		case <-time.After(10 * time.Second):
			l.process.KillTree()
		}
	}
	return errors.Join(l.claim.Close(), os.RemoveAll(string(l.dir)))
}

func (l *Local) logTail() string {
	log, err := os.ReadFile(l.dir.path("log"))
	if err != nil {
		return err.Error()
	}
	lines := strings.SplitAfter(string(log), "\n")
	return strings.Join(lines[max(0, len(lines)-30):], "")
}
