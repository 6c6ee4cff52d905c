package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/mysqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
)

// segments is how many rows share the stock, and so how many buyers take an item at once.
const segments = 16

// A database lets the example run on any of the three. A real service keeps one branch.
type database struct {
	*sql.DB
	handle *sqldb.DB
	kind   string
}

func open(address string) (db database, err error) {
	kind, rest, _ := strings.Cut(address, ":")
	var handle func(*sql.DB, ...sqldb.Option) *sqldb.DB
	switch kind {
	case "postgres", "postgresql":
		db.kind, handle = "postgres", pgdb.New
		db.DB, err = sql.Open("pgx", address)
	case "mysql", "mariadb":
		db.kind, handle = "mysql", mysqldb.New
		db.DB, err = openMySQL(address)
	case "sqlite":
		db.kind, handle = "sqlite", sqlitedb.New
		db.DB, err = sqlitedb.Open(rest)
	default:
		err = errors.New("-db must start with postgres://, mysql:// or sqlite")
	}
	if err != nil {
		return db, err
	}
	db.SetMaxOpenConns(16)
	db.SetMaxIdleConns(16)
	db.handle = handle(db.DB)
	return db, nil
}

func openMySQL(address string) (*sql.DB, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, errors.New("-db is not a valid URL")
	}
	config, err := mysql.ParseDSN("tcp(" + u.Host + ")" + u.RequestURI())
	if err != nil {
		return nil, err
	}
	config.User, config.InterpolateParams = u.User.Username(), true
	config.Passwd, _ = u.User.Password()
	return sql.Open("mysql", config.FormatDSN())
}

// sql turns a statement written for Postgres into the database's own dialect.
func (db database) sql(query string) string {
	switch db.kind {
	case "mysql":
		if insert, ok := strings.CutSuffix(query, " ON CONFLICT DO NOTHING"); ok {
			query = strings.Replace(insert, "INSERT", "INSERT IGNORE", 1)
		}
		return strings.NewReplacer("$1", "?", "$2", "?", "$3", "?").Replace(query)
	case "sqlite": // it has one writer, so nothing is ever locked by another
		query, _, _ = strings.Cut(query, " FOR UPDATE")
	}
	return query
}

// setUp creates the sale unless it exists. The caller holds a lock.
func (db database) setUp(ctx context.Context, s settings) error {
	for _, table := range []string{
		"flashsale_sale (id INT PRIMARY KEY, items INT NOT NULL, opens BIGINT NOT NULL, closes BIGINT NOT NULL)",
		"flashsale_stock (segment INT PRIMARY KEY, remaining INT NOT NULL CHECK (remaining >= 0))",
		"flashsale_orders (user_id BIGINT PRIMARY KEY, reference VARCHAR(32) NOT NULL, invoice BIGINT UNIQUE)",
	} {
		if _, err := db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS "+table); err != nil {
			return fmt.Errorf("creating tables: %w", err)
		}
	}
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	opens := time.Now().Add(s.opensIn)
	first, err := db.changed(ctx, tx, "INSERT INTO flashsale_sale VALUES (1, $1, $2, $3) ON CONFLICT DO NOTHING", s.items, opens.Unix(), opens.Add(s.lasts).Unix())
	for i := 0; i < segments && first && err == nil; i++ {
		_, err = db.changed(ctx, tx, "INSERT INTO flashsale_stock VALUES ($1, $2)", i, (s.items+i)/segments)
	}
	if err != nil {
		return err
	}
	return tx.Commit()
}

// changed runs a statement and reports whether it changed a row.
func (db database) changed(ctx context.Context, tx *sql.Tx, query string, args ...any) (bool, error) {
	result, err := tx.ExecContext(ctx, db.sql(query), args...)
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}
