// Worker is an application of sqllock, built once against each release and
// once against today's tree.
//
//	worker BUILD STRATEGY DRIVER DSN FOLDER
//
// It reads lines of "ID COMMAND ARG..." and runs each on its own goroutine. It
// answers "ID ok TEXT" or "ID error TEXT", and exits when its input closes.
//
// Each file adds its own commands. A file named *_current.go is left out of every
// release's build, and one named *_schema16.go out of the first's.
package main

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/mysqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
	"github.com/sqllock/sqllock/strategies/advisory"
	"github.com/sqllock/sqllock/strategies/forupdate"
	"github.com/sqllock/sqllock/strategies/uniquekey"
)

var commands = map[string]func(ctx context.Context, args []string) (string, error){}

var (
	build  string // "first", "released" or "current"
	folder string // shared by the workers of one test
	pool   *sql.DB
	db     *sqldb.DB
	locker *lock.Locker
)

func main() {
	build, folder = os.Args[1], os.Args[5]
	if err := connect(os.Args[2], os.Args[3], os.Args[4]); err != nil {
		log.Fatal(err)
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		words := strings.Fields(input.Text())
		go func() {
			if text, err := commands[words[1]](context.Background(), words[2:]); err != nil {
				fmt.Printf("%s error %q\n", words[0], err)
			} else {
				fmt.Printf("%s ok %q\n", words[0], text)
			}
		}()
	}
}

func connect(strategy, driverName, dsn string) (err error) {
	if driverName == "sqlite" {
		pool, err = sqlitedb.Open(dsn)
	} else {
		pool, err = sql.Open(driverName, dsn)
	}
	if err != nil {
		return err
	}
	handles := map[string]func(*sql.DB, ...sqldb.Option) *sqldb.DB{"pgx": pgdb.New, "mysql": mysqldb.New, "sqlite": sqlitedb.New}
	strategies := map[string]func(*sqldb.DB) driver.Driver{"uniquekey": uniquekey.New, "forupdate": forupdate.New, "advisory": advisory.New}
	db = handles[driverName](pool)
	locker, err = lock.New(strategies[strategy](db))
	return err
}

func init() { commands["migrate"] = migrate }

// migrate answers with the schema's version.
func migrate(ctx context.Context, _ []string) (string, error) {
	if err := migrations.Up(ctx, db); err != nil {
		return "", err
	}
	status, err := migrations.Check(ctx, db)
	return strconv.Itoa(status.Version), err
}

// A registry keeps what one command leaves for a later one.
type registry[T any] struct{ values sync.Map }

func (r *registry[T]) put(name string, value T) { r.values.Store(name, value) }

func (r *registry[T]) get(name string) T {
	value, _ := r.values.Load(name)
	return value.(T)
}
