package tasks

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tracing"
)

// Limits on what is enqueued.
const (
	// MaxPayload is the size of the largest payload, in bytes.
	MaxPayload = 1 << 20
	// MaxBatch is the most requests in one call.
	MaxBatch = 100_000
)

const (
	// maxStatement bounds the bytes of one insert. Under a packet limit, maxPacked does,
	// which leaves room for the text and for encoding.
	maxStatement = 4 << 20
	maxPacked    = stmt.SmallPacket / 4
)

var insert = statement("insert")

// A Request asks for a run.
type Request struct {
	// Kind names the handler. It is 1 to 128 bytes of text.
	Kind string
	// Key is up to 1,024 bytes, and each kind has its own keys. A request with an empty
	// key merges with no other.
	Key     string
	Payload []byte
}

// An insertion is a row of sqllock_task_requests.
type insertion struct {
	queue, key, payload, terms string
	action                     action
	after, at                  int64
	kind                       string
	ring                       *insertion // for an ordered request
}

// Enqueue stores a request. It never waits for another transaction, except on SQLite.
// After an outage or a cancellation the request may or may not be stored.
//
// If ctx is inside a transaction that sqllock began on the same pool, as in HandleTx or
// under an idempotency middleware, the request is a part of that transaction.
func (q *Queue) Enqueue(ctx context.Context, req Request, opts ...EnqueueOption) error {
	return q.EnqueueAll(ctx, []Request{req}, opts...)
}

// EnqueueIn is Enqueue as a part of the caller's transaction: the request counts if tx
// commits, and not otherwise. It takes the same transactions as fence.Guard.
func (q *Queue) EnqueueIn(ctx context.Context, tx sqldb.Tx, req Request, opts ...EnqueueOption) error {
	return q.EnqueueAllIn(ctx, tx, []Request{req}, opts...)
}

// EnqueueAll is Enqueue for up to [MaxBatch] requests, which are stored all or none.
func (q *Queue) EnqueueAll(ctx context.Context, reqs []Request, opts ...EnqueueOption) error {
	rows, err := q.insertions(ctx, reqs, opts)
	if err != nil {
		return err
	}
	return q.submit(ctx, rows)
}

// EnqueueAllIn is EnqueueAll as a part of the caller's transaction. Roll back after an error.
func (q *Queue) EnqueueAllIn(ctx context.Context, tx sqldb.Tx, reqs []Request, opts ...EnqueueOption) error {
	rows, err := q.insertions(ctx, reqs, opts)
	if err != nil {
		return err
	}
	return q.submitIn(ctx, tx, rows)
}

func (q *Queue) insertions(ctx context.Context, reqs []Request, opts []EnqueueOption) ([]insertion, error) {
	if len(reqs) > MaxBatch {
		return nil, fmt.Errorf("%w: %d requests in one call are over the limit of %d", ErrInvalid, len(reqs), MaxBatch)
	}
	var t timing
	for _, o := range opts {
		if err := o(&t); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
	}
	merges := t.terms != terms{}
	if merges && t.ordered {
		return nil, fmt.Errorf("%w: Ordered merges nothing, so it cannot go with Debounce, Throttle or Once", ErrInvalid)
	}
	if tracer := q.store.Tracer(); tracer != nil {
		if origin := tracer.Origin(ctx); len(origin) <= tracing.MaxOrigin {
			t.terms.Origin = origin
		}
	}
	rows, encoded := make([]insertion, len(reqs)), t.terms.encode()
	for i, r := range reqs {
		if len(r.Payload) > MaxPayload {
			return nil, fmt.Errorf("%w: a payload of %d bytes is over the limit of %d; store it elsewhere, and pass its id", ErrInvalid, len(r.Payload), MaxPayload)
		}
		if r.Key == "" {
			if merges || t.ordered {
				return nil, fmt.Errorf("%w: Debounce, Throttle, Once and Ordered need a key", ErrInvalid)
			}
			r.Key = generated + rand.Text()
		}
		to, err := q.checkedQueue(r.Kind, r.Key)
		if err != nil {
			return nil, err
		}
		row := insertion{to.stored, to.row(r.Key), string(r.Payload), encoded, enqueue, t.after.Microseconds(), t.at, r.Kind, nil}
		if t.ordered {
			to = to.twin()
			row.ring = &insertion{queue: to.stored, key: to.row(r.Key), terms: "{}", action: ring, after: row.after, at: row.at}
			row.queue, row.key, row.action = to.source(), to.line(row.ring.key), line
		}
		rows[i] = row
	}
	return rows, nil
}

func (q *Queue) checkedQueue(kind, key string) (queue, error) {
	return q.queueOf(kind), cmp.Or(checkKind(kind), keys.Check(key))
}

func (t terms) encode() string {
	text, _ := json.Marshal(t) // numbers and a string cannot fail
	return string(text)
}

// submit stores rows in the transaction of ours that ctx is inside, or else commits them.
func (q *Queue) submit(ctx context.Context, rows []insertion) error {
	if joined, err := txn.Join(ctx, q.store, func(tx *sql.Tx) error { return q.submitIn(ctx, tx, rows) }); joined {
		return err
	}
	if err := ctx.Err(); err != nil || len(rows) == 0 {
		return err
	}
	defer q.announce(rows)
	return q.inserts.Do(ctx, rows)
}

func (q *Queue) submitIn(ctx context.Context, tx sqldb.Tx, rows []insertion) error {
	if tx == nil {
		return fmt.Errorf("%w: the transaction is nil", ErrInvalid)
	}
	defer q.announce(rows) // the polls that follow find the rows once they have committed
	transaction, err := q.insert(ctx, q.store.In(tx), q.split(rows), false)
	if err == nil && transaction != 0 {
		q.notifyAfter(transaction)
	}
	return err
}

// announce has this queue's Run look for the rows.
func (q *Queue) announce(rows []insertion) {
	q.mu.Lock()
	handlers := q.handlers
	q.mu.Unlock()
	for i, r := range rows {
		if (i == 0 || r.kind != rows[i-1].kind) && handlers[r.kind] != nil {
			q.touched.Store(r.kind, nil)
		}
	}
	q.nudge()
}

// insertBatch commits the rows of calls that came together.
func (q *Queue) insertBatch(ctx context.Context, calls []*batch.Call[[]insertion]) {
	var together, alone []*batch.Call[[]insertion]
	for _, c := range calls {
		// The server may refuse a row that is over the bound, and that must fail no other call.
		if slices.ContainsFunc(c.Item, func(r insertion) bool { return r.size() > q.statementBytes() }) {
			alone = append(alone, c)
		} else {
			together = append(together, c)
		}
	}
	if len(together) > 0 {
		q.commit(ctx, together...)
	}
	for _, c := range alone {
		q.commit(ctx, c)
	}
}

func (r insertion) size() int {
	size := len(r.queue) + len(r.key) + len(r.terms) + len(r.payload)
	if r.ring != nil {
		size += 2 * r.ring.size() // rings may also pad the list
	}
	return size
}

func (q *Queue) statementBytes() int {
	if q.store.Dialect().Has(dialect.PacketLimit) {
		return maxPacked
	}
	return maxStatement
}

func (q *Queue) commit(ctx context.Context, calls ...*batch.Call[[]insertion]) {
	var rows []insertion
	for _, c := range calls {
		rows = append(rows, c.Item...)
	}
	statements, notify := q.split(rows), q.notifier.may()
	batch.Answer(calls, q.atMostOnce(ctx, func(conn *store.Conn) error {
		write := func() error {
			_, err := q.insert(ctx, conn, statements, notify)
			return err
		}
		if len(statements) == 1 {
			return write()
		}
		return conn.Tx(ctx, q.ttl, write)
	}))
}

// atMostOnce is store.Run for work that must not be repeated after an unknown outcome.
func (q *Queue) atMostOnce(ctx context.Context, fn func(*store.Conn) error) error {
	var unknown error
	err := q.store.Run(ctx, func(conn *store.Conn) error {
		err := fn(conn)
		if store.Is(err, store.Broken) {
			unknown, err = err, nil
		}
		return err
	})
	return cmp.Or(unknown, err)
}

// split divides rows among statements.
func (q *Queue) split(rows []insertion) (statements [][]insertion) {
	for chunk := range slices.Chunk(rows, q.listSize()) {
		from, bytes := 0, 0
		for i, r := range chunk {
			size := r.size()
			n := i + 1 - from // a list is padded with its last row
			bytes += size
			if n > 1 && bytes+size*(stmt.Padded(n)-n) > q.statementBytes() {
				statements, from, bytes = append(statements, chunk[from:i]), i, size
			}
		}
		statements = append(statements, chunk[from:])
	}
	return statements
}

// insert returns the id of its transaction, where notifications need one.
func (q *Queue) insert(ctx context.Context, to store.Querier, statements [][]insertion, notify bool) (transaction int64, err error) {
	for _, rows := range statements {
		rows = withRings(rows)
		args := insertArgs(rows, notify)
		if q.store.Dialect().Has(dialect.Notifications) {
			err = to.Query(ctx, insert, store.Into(&transaction), args...)
		} else {
			_, err = to.Exec(ctx, insert, args...)
		}
		if err != nil {
			return 0, err
		}
	}
	return transaction, nil
}

func insertArgs(rows []insertion, notify bool) []any {
	return []any{
		column[stmt.Bytes](rows, func(r insertion) string { return r.queue }),
		column[stmt.Bytes](rows, func(r insertion) string { return r.key }),
		column[stmt.Texts](rows, func(r insertion) string { return string(r.action) }),
		column[stmt.Ints](rows, func(r insertion) int64 { return r.after }),
		column[stmt.Ints](rows, func(r insertion) int64 { return r.at }),
		column[stmt.Bytes](rows, func(r insertion) string { return r.terms }),
		column[stmt.Bytes](rows, func(r insertion) string { return r.payload }),
		notify,
	}
}

// column returns one field of each row, as a statement's list.
func column[List ~[]Field, Row, Field any](rows []Row, field func(Row) Field) List {
	list := make(List, len(rows))
	for i, r := range rows {
		list[i] = field(r)
	}
	return list
}
