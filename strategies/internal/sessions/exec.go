package sessions

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// exec runs a statement that answers with a digit for each lock and, on MySQL,
// whether there may be readers.
func (s *session) exec(ctx context.Context, st *stmt.Statement, locks []*Lock) (digits string, anyReaders bool, err error) {
	if s.manager.store.Dialect().Has(dialect.NamedLocks) {
		return execMySQL(ctx, s.pin.Conn, st, locks)
	}
	digits, err = execPostgres(ctx, s.pin.Conn, st, locks)
	if strings.Contains(digits, "2") {
		return "", false, store.ErrReplica
	}
	return digits, false, err
}

func execPostgres(ctx context.Context, c *store.Conn, st *stmt.Statement, locks []*Lock) (digits string, err error) {
	ids, shared := make(stmt.Ints, len(locks)), make(stmt.Ints, len(locks))
	for i, l := range locks {
		ids[i] = l.name.ID
		if l.shared {
			shared[i] = 1
		}
	}
	if len(locks) == 1 {
		r, err := c.Exec(ctx, st, ids, shared)
		return strconv.FormatInt(r.Rows, 10), err
	}
	var all string
	err = c.Query(ctx, st, store.Into(&all), ids, shared)
	return all, err
}

func execMySQL(ctx context.Context, c *store.Conn, st *stmt.Statement, locks []*Lock) (_ string, anyReaders bool, _ error) {
	names := slices.Repeat(stmt.Texts{"-"}, stmt.Padded(len(locks))) // a repeated name would be locked twice
	for i, l := range locks {
		names[i] = l.name.Text
	}
	var digits sql.NullString
	var replica bool
	switch err := c.Query(ctx, st, store.Into(&digits, &anyReaders, &replica), names); {
	case err != nil:
		return "", false, err
	case replica: // short holds never reach a heartbeat
		return "", false, store.ErrReplica
	case len(digits.String) != len(names):
		return "", false, errors.New("sqllock: the server answered NULL for an advisory lock")
	}
	return digits.String[:len(locks)], anyReaders, nil
}

var findFree = statement("find_free", dialect.Sessions)

// FindFree implements driver.Finder.
func (m *Manager) FindFree(ctx context.Context, among []string) (int, error) {
	var position int
	err := m.store.Vital(ctx, func(c *store.Conn) error {
		ids, names := make(stmt.Ints, len(among)), make(stmt.Texts, len(among))
		for i, key := range among {
			name := keys.AdvisoryOf(m.purpose, c.Database, key)
			ids[i], names[i] = name.ID, name.Text
		}
		return c.Query(ctx, findFree, store.Into(&position), ids, names)
	})
	if err == nil && position == 0 {
		err = driver.ErrBusy
	}
	return min(position, len(among)) - 1, err // the last name may be repeated
}
