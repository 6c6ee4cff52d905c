package reap

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var files embed.FS
var statement = stmt.Load(files)

const (
	batchSize = 512
	// calmRounds is how many rounds of one rule a cleanup makes before it hurries,
	// and then before each further batch that it deletes at once.
	calmRounds = 16
	// maxWidth is the most batches that are deleted at once.
	maxWidth = 4
)

var errOutOfTime = errors.New("sqllock: the brief cleanup has had its time")

// lowest is below every stored key.
var lowest = []byte{0}

// A row is a dead one.
type row struct {
	key   []byte
	owner string // if the rule goes by owner
}

type cleanup struct {
	store   *store.Store
	turn    turn
	now     int64 // rows that expire after the cleanup began are left, so it ends
	deleted map[string]int64
	stopAt  time.Time // zero unless the cleanup is brief
	hurried bool      // it met a backlog
}

func newCleanup(s *store.Store) *cleanup {
	return &cleanup{store: s, turn: turn{store: s, quick: s.Quick}, deleted: map[string]int64{}}
}

func (p *cleanup) run(ctx context.Context) error {
	// An idle database costs one query, and no connection of its own.
	var work bool
	d := p.store.Dialect()
	err := p.turn.step(ctx, p.turn.quick, func(ctx context.Context, c *store.Conn) error {
		for _, k := range rules[d] {
			if err := p.exec(ctx, c, k.always); err != nil && !store.Is(err, store.LockTimeout) {
				return err
			}
		}
		return c.Query(ctx, anyExpired, store.Into(&work), lowest, p.now, int64(1))
	})
	if err == nil && !work {
		return nil
	}
	var errs []error
	for _, k := range rules[d] {
		err := p.reap(ctx, k)
		if errors.Is(err, errTurnLost) {
			break
		}
		errs = append(errs, err)
		if err != nil && !store.Is(err, store.Rejected) && !store.Is(err, store.LockTimeout) {
			break
		}
	}
	return errors.Join(errs...)
}

func (p *cleanup) reap(ctx context.Context, k rule) error {
	after := lowest
	for round := 0; ; round++ {
		start := time.Now()
		width, rest := p.pace(k, round)
		p.hurried = p.hurried || !rest
		var found []row
		err := p.turn.step(ctx, p.store.Run, func(ctx context.Context, c *store.Conn) error {
			found = nil
			return c.Query(ctx, k.expired, func(scan store.Scan) error {
				found = append(found, row{})
				r := &found[len(found)-1]
				if k.byOwner {
					return scan(&r.key, &r.owner)
				}
				return scan(&r.key)
			}, after, p.now, int64(width*batchSize))
		})
		if err != nil || len(found) == 0 {
			return err
		}
		if err := p.turn.extend(ctx); err != nil {
			return err
		}
		n, err := p.deleteAll(ctx, k, found)
		// A statement without a cursor finds the rows that it could not delete again.
		last := string(found[len(found)-1].key)
		if err != nil || len(found) < width*batchSize || n == 0 && last == string(after) {
			return err
		}
		after = []byte(last)
		if !p.stopAt.IsZero() && time.Now().After(p.stopAt) {
			return errOutOfTime
		}
		// Resting as long as the batch took leaves the database to its users.
		if rest {
			err := p.store.WhileOpen(ctx, func(ctx context.Context) error { return pause.For(ctx, min(time.Since(start), time.Second)) })
			if err != nil {
				return err
			}
		}
	}
}

// pace says how many batches a round deletes at once, and whether a rest follows.
// Many instances make rows faster than one connection that rests can delete them,
// so the longer a backlog lasts, the more of the database the reaper takes.
func (p *cleanup) pace(k rule, round int) (width int, rest bool) {
	switch {
	case round < calmRounds, p.store.Dialect().Has(dialect.SingleWriter): // which has one writer
		return 1, true
	case k.after.In(p.store.Dialect()): // which would undo what another batch needs
		return 1, false
	}
	return min(round/calmRounds, maxWidth, p.store.Connections()/2), false
}

// deleteAll deletes batches side by side, and then counts them.
func (p *cleanup) deleteAll(ctx context.Context, k rule, found []row) (total int64, err error) {
	batches := slices.Collect(slices.Chunk(found, batchSize))
	counts, errs := make([]int64, len(batches)), make([]error, len(batches))
	var wg sync.WaitGroup
	for i, batch := range batches {
		wg.Go(func() { counts[i], errs[i] = p.delete(ctx, k, batch) })
	}
	wg.Wait()
	for _, n := range counts {
		total += n
		if n > 0 && k.deletes {
			p.deleted[k.table] += n
			p.store.Options().OnReap.Emit(p.store.Logger(), store.Reaped{Table: k.table, Rows: n})
		}
	}
	return total, cmp.Or(errs...)
}

func (p *cleanup) delete(ctx context.Context, k rule, batch []row) (n int64, err error) {
	keys, owners := make(stmt.Bytes, len(batch)), make(stmt.Texts, len(batch))
	for i, r := range batch {
		keys[i], owners[i] = string(r.key), r.owner
	}
	err = p.turn.step(ctx, p.store.Run, func(ctx context.Context, c *store.Conn) error {
		if err := p.exec(ctx, c, k.before); err != nil {
			return err
		}
		r, err := c.Exec(ctx, k.change, keys, p.now, owners)
		n = r.Rows
		if err != nil {
			return err
		}
		_ = p.exec(ctx, c, k.after) // what it undoes also runs out by itself
		return nil
	})
	return n, err
}

// exec runs a step, if the rule has it on this dialect.
func (p *cleanup) exec(ctx context.Context, c *store.Conn, st *stmt.Statement) (err error) {
	if st.In(p.store.Dialect()) {
		_, err = c.Exec(ctx, st)
	}
	return err
}
