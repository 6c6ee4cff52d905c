package admin

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/strategies/advisory"
	"github.com/sqllock/sqllock/strategies/forupdate"
	"github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/txlock"
)

// exclusion holds a key with each kind of lock, and has a rival try it.
func exclusion(ctx context.Context, db *sqldb.DB) []Finding {
	findings := []Finding{
		tryStrategy(ctx, "uniquekey", uniquekey.New(db), uniquekey.New(db)),
		tryStrategy(ctx, "forupdate", forupdate.New(db), forupdate.New(db)),
		tryStrategy(ctx, "advisory", advisory.New(db), advisory.New(db)),
	}
	if store.Of(db).Dialect().Has(dialect.SingleWriter) { // a second writer cannot even begin
		return findings
	}
	return append(findings, tryTxlock(ctx, db))
}

func trialKey() string { return "sqllock:doctor:" + rand.Text() }

// tryStrategy takes two drivers, which share neither a queue nor a session that
// holds locks. So only the database can keep the rival out.
func tryStrategy(ctx context.Context, name string, holder, rival driver.Driver) Finding {
	var lockers []*lock.Locker
	for _, d := range []driver.Driver{holder, rival} {
		l, err := lock.New(d)
		if err != nil {
			return judge(name, err, nil)
		}
		defer l.Close(context.WithoutCancel(ctx))
		lockers = append(lockers, l)
	}
	var second error
	key := trialKey()
	first := lockers[0].TryDo(ctx, key, func(held context.Context) error {
		second = lockers[1].TryDo(ctx, key, func(context.Context) error { return nil })
		lease, _ := lock.FromContext(held)
		_, err := lease.Token(held)
		return err
	})
	return judge(name, first, second)
}

func tryTxlock(ctx context.Context, db *sqldb.DB) Finding {
	s, key := store.Of(db), trialKey()
	try := func() error {
		if err := s.Require("a second session", 2); err != nil {
			return err
		}
		tx, err := s.BeginTx(ctx, sql.LevelDefault)
		if err != nil {
			return err
		}
		defer tx.End()
		return txlock.TryLock(ctx, db, tx.Tx, key)
	}
	var second error
	first := txlock.Do(ctx, db, key, func(context.Context, *sql.Tx) error { second = try(); return nil })
	return judge("txlock", first, second)
}

// judge takes the outcomes of the holder, and of the try made while it held the key.
func judge(name string, holder, rival error) Finding {
	switch {
	case holder != nil:
		return Finding{name, Refused, holder.Error()}
	case rival == nil:
		return Finding{name, Bad, "two sessions held one key at once; do not use it here"}
	case !errors.Is(rival, lock.ErrBusy):
		return Finding{name, Warning, "a second session could not try the key: " + rival.Error()}
	}
	return Finding{name, Good, "safe here: a second session was kept out"}
}
