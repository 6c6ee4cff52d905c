package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/lock/driver"
)

// A Handle is embedded in sqldb.DB, so that other packages can reach the store
// behind one while its documentation shows none.
type Handle struct{ store *Store }

func (h *Handle) handle() *Handle { return h }

// A public is *sqldb.DB.
type public[DB any] interface {
	*DB
	handle() *Handle
}

// Wrap returns the sqldb.DB for a store.
func Wrap[DB any, P public[DB]](s *Store) P {
	db := P(new(DB))
	db.handle().store = s
	return db
}

// Of returns the store behind a sqldb.DB. For a nil one, it returns a store whose
// every call names that mistake.
func Of[DB any, P public[DB]](db P) *Store {
	if db == nil || db.handle().store == nil {
		return Mistaken(dialect.Postgres, errors.New("sqllock: the database handle is nil or empty; make one with pgdb, mysqldb or sqlitedb"))
	}
	return db.handle().store
}

// Mistaken returns a store whose every call fails with err.
func Mistaken(d dialect.Dialect, err error) *Store {
	s := New[byte, func(*Options)](new(byte), Backend{
		Dialect:  d,
		Borrow:   func(context.Context) (*sql.Conn, func(), error) { return nil, nil, err },
		Usage:    func() (int, int) { return 0, 0 },
		Closed:   func() bool { return false },
		Classify: func(error) Failure { return Rejected },
	}, nil)
	s.options.NoReaper, s.mistake = true, err
	return s
}

// drivers tells a pool's dialect by the package of its driver.
var drivers = []struct {
	pkg     string
	dialect dialect.Dialect
}{
	{"github.com/jackc/pgx", dialect.Postgres},
	{"github.com/lib/pq", dialect.Postgres},
	{"github.com/go-sql-driver/mysql", dialect.MySQL},
	{"modernc.org/sqlite", dialect.SQLite},
}

var constructors = map[dialect.Dialect]string{dialect.Postgres: "pgdb.New", dialect.MySQL: "mysqldb.New", dialect.SQLite: "sqlitedb.New"}

// CheckPool refuses a pool that is nil, or is known to be of another dialect.
func CheckPool(db *sql.DB, d dialect.Dialect) error {
	if db == nil {
		return fmt.Errorf("sqllock: %s was given a nil pool", constructors[d])
	}
	pkg := packageOf(DriverOf(db))
	for _, known := range drivers {
		if strings.HasPrefix(pkg, known.pkg) && known.dialect != d {
			return fmt.Errorf("sqllock: %s was given a pool of the driver %s; use %s", constructors[d], pkg, constructors[known.dialect])
		}
	}
	return checkDriver(db)
}

// checkDriver refuses bun's driver. It writes arguments into the text by its own rules,
// and by default gives up on any answer, and so on any wait for a lock, after ten seconds.
func checkDriver(db *sql.DB) error {
	if packageOf(DriverOf(db)) != "github.com/uptrace/bun/driver/pgdriver" {
		return nil
	}
	return fmt.Errorf(`%w: bun's pgdriver is not supported; import github.com/jackc/pgx/v5/stdlib, open the pool with sql.Open("pgx", url), `+
		"and give it to both bun.NewDB and pgdb.New", driver.ErrUnsupported)
}

// Mistake returns what is wrong with the handle itself, if anything.
func (s *Store) Mistake() error { return s.mistake }
