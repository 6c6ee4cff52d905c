// Package cli is the sqllock command.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/setup"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
)

// Exit statuses. Those from 64 up to 75 are sysexits.h's.
const (
	exitBusy          = 1
	exitUsage         = 64
	exitDatabase      = 69
	exitLost          = 75
	exitCannotExecute = 126
	exitNotFound      = 127
)

// An exit ends the command with a status, and a message unless err is nil.
type exit struct {
	status int
	err    error
}

func (e exit) Error() string { return fmt.Sprint("exit status ", e.status) }

func usage(format string, args ...any) error { return exit{exitUsage, fmt.Errorf(format, args...)} }

// An app holds the flags that all the subcommands share.
type app struct {
	url, strategy, namespace    string
	schema                      string
	json                        bool
	singleWriter, sessionPooler bool
	log                         *slog.Logger
	queue                       *logQueue // in front of standard error, if the command is a service
	closers                     []func()
}

// Main runs the command and returns its exit status.
func Main(args []string) int {
	a := &app{log: slog.New(slog.NewTextHandler(redacting{os.Stderr}, nil))}
	root := &cobra.Command{
		Use:   "sqllock",
		Short: "Locks and cron across hosts, on the SQL database you already have",
		Example: `  export SQLLOCK_DB=postgres://app@db.internal/app
  sqllock migrate up
  sqllock run backup -- ./backup.sh
  sqllock cron /etc/app/crontab`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.url, "db", "", "database `URL`: postgres://, mysql://, mariadb://, sqlite:PATH or a driver's DSN (default $SQLLOCK_DB)")
	flags.StringVar(&a.strategy, "strategy", dburl.Strategies[0], "uniquekey, forupdate or advisory")
	flags.StringVar(&a.namespace, "namespace", "", "keep keys, jobs, tasks and requests apart from those of other namespaces")
	flags.StringVar(&a.schema, "schema", "", "the Postgres schema that has the tables (default: that of the URL, or found on the search path)")
	flags.BoolVar(&a.singleWriter, "single-writer", false, "vouch that every client of a Galera or multi-primary cluster uses one node")
	flags.BoolVar(&a.sessionPooler, "session-pooler", false, "vouch that a Postgres pooler gives each connection a session of its own")
	_ = root.RegisterFlagCompletionFunc("strategy", cobra.FixedCompletions(dburl.Strategies, cobra.ShellCompDirectiveNoFileComp))
	root.AddCommand(a.runCommand(), a.cronCommand(), a.lsCommand(), a.releaseCommand(), a.jobsCommand(), a.tasksCommand(), a.requestsCommand(), a.reapCommand(), a.migrateCommand(), a.doctorCommand(), a.uiCommand())
	root.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return plainFlagError(err) })
	root.SetArgs(args)

	err := root.Execute()
	for _, closer := range slices.Backward(a.closers) {
		closer()
	}
	var stderr io.Writer = redacting{os.Stderr}
	if a.queue != nil {
		stderr = a.queue
		defer a.queue.flush()
	}
	if err == nil {
		return 0
	}
	e, ok := errors.AsType[exit](err)
	if !ok { // from cobra
		e = exit{exitUsage, fmt.Errorf("%w\nsee `sqllock --help`", err)}
	}
	if e.err != nil {
		fmt.Fprintln(stderr, "sqllock:", message(e.err))
	}
	return e.status
}

// action gives each error of a subcommand its exit status.
func action(fn func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := fn(cmd.Context(), args)
		if _, ok := errors.AsType[exit](err); ok || err == nil {
			return err
		}
		switch {
		case errors.Is(err, lock.ErrLost):
			return exit{exitLost, err}
		case errors.Is(err, lock.ErrInvalidKey), errors.Is(err, dburl.ErrMalformed), errors.Is(err, scheduler.ErrUnknownJob):
			return exit{exitUsage, err}
		}
		return exit{exitDatabase, err}
	}
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return info.Main.Version
	}
	return "(unknown)"
}

// open does not connect.
func (a *app) open(opts ...sqldb.Option) (dburl.Database, error) {
	url := cmp.Or(a.url, os.Getenv("SQLLOCK_DB"))
	if url == "" {
		return dburl.Database{}, usage("no database: pass --db or set SQLLOCK_DB (there is no default, as a local file would lock nothing across hosts)")
	}
	if _, err := (dburl.Database{}).Strategy(a.strategy); err != nil {
		return dburl.Database{}, exit{exitUsage, err}
	}
	if err := keys.CheckNamespace(a.namespace); err != nil {
		return dburl.Database{}, exit{exitUsage, err}
	}
	if a.singleWriter {
		opts = append(opts, sqldb.SingleWriter())
	}
	if a.sessionPooler {
		opts = append(opts, sqldb.SessionPooler())
	}
	if a.schema != "" {
		opts = append(opts, sqldb.WithSchema(a.schema))
	}
	db, err := dburl.Open(url, append(opts, sqldb.WithLogger(a.log))...)
	if err != nil {
		return db, err
	}
	a.closers = append(a.closers, func() { db.Close() })
	a.schema = cmp.Or(a.schema, db.Schema)
	if _, err := store.ParseSchema(db.Dialect, a.schema); err != nil {
		return db, exit{exitUsage, err}
	}
	return db, nil
}

func (a *app) connect(ctx context.Context, opts ...sqldb.Option) (dburl.Database, error) {
	db, err := a.open(opts...)
	if err != nil {
		return db, err
	}
	ctx, cancel := context.WithTimeout(ctx, pause.Silent)
	defer cancel()
	return db, db.Reach(ctx)
}

func (a *app) locker(db dburl.Database, opts ...lock.Option) (*lock.Locker, error) {
	d, _ := db.Strategy(a.strategy) // checked by open
	l, err := lock.New(d, append(opts, lock.WithNamespace(a.namespace), lock.WithLogger(a.log))...)
	if err != nil {
		return nil, exit{exitUsage, err}
	}
	a.closeAtExit(l.Close)
	return l, nil
}

// client applies no migration, as `migrate up` is the operator's to run.
func (a *app) client(ctx context.Context, db dburl.Database, opts ...sqllock.Option) (*sqllock.Client, error) {
	client, err := sqllock.Open(ctx, db.Handle, append(opts,
		sqllock.WithoutMigrations(), sqllock.WithStrategy(dburl.Strategy(a.strategy)), sqllock.WithNamespace(a.namespace))...)
	if err != nil {
		if _, mistake := errors.AsType[setup.Mistake](err); mistake {
			return nil, exit{exitUsage, err}
		}
		return nil, err
	}
	a.closeAtExit(client.Close)
	return client, nil
}

func (a *app) closeAtExit(closePart func(context.Context) error) {
	a.closers = append(a.closers, func() {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		defer cancel()
		_ = closePart(ctx) // whatever is left expires
	})
}
