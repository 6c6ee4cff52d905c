package ratelimit

import (
	"context"
	"embed"
	"maps"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var files embed.FS

var (
	statements = stmt.Read(files)
	// Postgres decides in one statement, and the others in a transaction.
	charge   = statements.Named("charge")
	lockRows = statements.Named("lock_rows")
	readRows = statements.Named("read_rows")
	saveRows = statements.Named("save_rows")
)

// maxIdle is how long a frozen process can keep others from its keys.
const maxIdle = 2 * time.Second

// A claim is one caller's part in a batch.
type claim struct {
	row   string
	calls int64
	debt  time.Duration // the answer: what the key owed before this claim
}

func (l *Limiter) decider(r rule) func(context.Context, []*batch.Call[*claim]) {
	return func(ctx context.Context, calls []*batch.Call[*claim]) {
		l.stayConnected()
		wanted := map[string]int64{}
		for _, call := range calls {
			wanted[call.Item.row] += call.Item.calls
		}
		debts, err := l.charge(ctx, r, wanted)
		for _, call := range calls {
			if c := call.Item; err == nil {
				c.debt = debts[c.row]
				debts[c.row] = r.after(c.debt, c.calls)
			}
			call.Answer(err)
		}
	}
}

// charge returns what each row owed before. If a reply is lost it charges again, which allows less and never more.
func (l *Limiter) charge(ctx context.Context, r rule, wanted map[string]int64) (debts map[string]time.Duration, err error) {
	rows := stmt.Bytes(slices.Sorted(maps.Keys(wanted))) // all batches lock in one order
	debts = make(map[string]time.Duration, len(rows))
	once := func(conn *store.Conn) error {
		if l.store.Dialect().Has(dialect.Arrays) {
			return chargeAtOnce(ctx, conn, r, rows, wanted, debts)
		}
		return conn.Tx(ctx, maxIdle, func() error { return chargeInSteps(ctx, conn, l.store.Dialect(), r, rows, wanted, debts) })
	}
	for {
		if err := l.store.Quick(ctx, once); !store.Is(err, store.LockTimeout) || ctx.Err() != nil {
			return debts, err
		}
	}
}

func chargeAtOnce(ctx context.Context, conn *store.Conn, r rule, rows stmt.Bytes, wanted map[string]int64, debts map[string]time.Duration) error {
	costs := make(stmt.Ints, len(rows))
	for i, row := range rows {
		costs[i] = int64(r.after(0, wanted[row]))
	}
	return conn.Query(ctx, charge, func(scan store.Scan) error {
		var row string
		var debt int64
		err := scan(&row, &debt)
		debts[row] = time.Duration(debt)
		return err
	}, rows, costs, int64(r.cost), int64(r.limit), int64(r.ceiling))
}

func chargeInSteps(ctx context.Context, conn *store.Conn, d dialect.Dialect, r rule, rows stmt.Bytes, wanted map[string]int64, debts map[string]time.Duration) error {
	if lockRows.In(d) {
		if _, err := conn.Exec(ctx, lockRows, rows); err != nil {
			return err
		}
	}
	var now int64
	paid := map[string]int64{}
	err := conn.Query(ctx, readRows, func(scan store.Scan) error {
		var row string
		var until int64
		err := scan(&row, &until, &now)
		paid[row] = until
		return err
	}, rows)
	if err != nil {
		return err
	}
	var changed stmt.Bytes
	var until stmt.Ints
	for _, row := range rows {
		debts[row] = r.owed(paid[row], now)
		if next := now + int64(r.after(debts[row], wanted[row])); next != paid[row] {
			changed, until = append(changed, row), append(until, next)
		}
	}
	if len(changed) > 0 {
		_, err = conn.Exec(ctx, saveRows, changed, until)
	}
	return err
}
