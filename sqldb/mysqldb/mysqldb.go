// Package mysqldb makes a handle on MySQL 8.0 or later, or MariaDB 10.11 or later.
package mysqldb

import (
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/go-sql-driver/mysql"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
)

// New returns a handle on a pool opened with go-sql-driver/mysql. It needs no
// particular DSN parameters.
func New(db *sql.DB, opts ...sqldb.Option) *sqldb.DB {
	if err := store.CheckPool(db, dialect.MySQL); err != nil {
		return store.Wrap[sqldb.DB](store.Mistaken(dialect.MySQL, err))
	}
	b := store.FromSQL(db, dialect.MySQL, classify)
	b.Advise, b.Inspect = advise, store.WireOf
	return store.Wrap[sqldb.DB](store.New(db, b, opts))
}

func classify(err error) store.Failure {
	answer, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return store.Broken
	}
	switch answer.Number {
	case 1020: // MariaDB's snapshot isolation
		return store.Stale
	case 1213: // deadlock
		return store.Conflict
	case 1205, 3572:
		return store.LockTimeout
	case 1094:
		return store.NoSession
	case 1146, 1054:
		return store.NoSchema
	case 1036, 1290, 1792, 1836, 1874:
		return store.ReadOnly
	case 1015: // the table cannot be locked
		if strings.Contains(answer.Message, "errno: 165") { // for innodb_read_only
			return store.ReadOnly
		}
	case 1044, 1045, 1049, 1130, 1524, 1698, 1820, 1862: // the user, host, password or database
		return store.Denied
	case 1040, 1047, 1053, 1152, 1153, 1158, 1159, 1160, 1161, 1184, 1317, 1927, 3032, 3169, 4031: // no connection, or the end of it
		return store.Broken
	}
	return store.Rejected
}

func advise(err error) error {
	answer, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return nil
	}
	switch answer.Number {
	case 1665:
		return fmt.Errorf("%w: binlog_format=STATEMENT cannot log writes under READ COMMITTED; set binlog_format to ROW or MIXED", driver.ErrUnsupported)
	case 1461: // other clients share the limit, so it may pass
		return fmt.Errorf("%w: the server allows no more prepared statements; set max_prepared_stmt_count higher", driver.ErrUnavailable)
	}
	return nil
}
