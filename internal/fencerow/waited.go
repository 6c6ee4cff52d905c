package fencerow

// No server says which key a transaction waits for, or shows a row that is yet to be
// committed together with its writer. So a txlock labels its transaction, at no cost in round
// trips, and whoever has waited for one writes a note that names the key.

import (
	"context"
	"fmt"
	"hash/crc32"
	"strconv"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
)

// Txlock is the strategy in a waiter's note, and in a listing.
const Txlock = "txlock"

const (
	// noteLife is how long after a wait the key's holder is still listed.
	noteLife = time.Minute
	// rowLife is how long after its write a fence row expires.
	rowLife = time.Minute
)

var (
	noteWait       = statement("note_wait", dialect.Sessions)
	labelledHolder = statement("labelled_holder", dialect.LockTable)
	sessionHost    = statement("session_host", dialect.DirtyReads)
)

func tagOf(name string) int64 { return int64(crc32.ChecksumIEEE([]byte(name)) >> 1) }

// txlockTag is the label for a txlock on Postgres, or anyKey for none.
func (t Tx) txlockTag(name string) int64 {
	if t.seized.size.Load() >= maxLabels {
		return anyKey
	}
	return tagOf(name)
}

// NoteSoon keeps a note on a key once the caller has waited for a while, until stop is called.
func NoteSoon(s *store.Store, name string) (stop func()) {
	if !noteWait.In(s.Dialect()) {
		return func() {}
	}
	waiting, cancel := context.WithCancel(context.Background())
	timer := time.AfterFunc(keys.NoteDelay, func() {
		key, _, _ := keys.Parent(name) // it may be waiting at the entry row
		row := []byte(keys.SessionNote{Strategy: Txlock, ID: "-"}.Row(key))
		for ; waiting.Err() == nil; _ = pause.For(waiting, noteLife/3) {
			_ = s.Quick(waiting, func(c *store.Conn) error { // a failure costs only the listing
				_, err := c.Exec(waiting, noteWait, row, noteLife.Microseconds())
				return err
			})
		}
	})
	return func() { timer.Stop(); cancel() }
}

// A Holder is the transaction that has a txlock.
type Holder struct {
	Session int64 // zero if none was found
	// Transaction tells it from the session's other transactions.
	Transaction string
	// Client and Age are zero if the server keeps them from our user.
	Client string
	Age    time.Duration
}

// HolderOf finds the txlock on a key. It only reads.
func HolderOf(ctx context.Context, c *store.Conn, d dialect.Dialect, name string) (h Holder, err error) {
	switch {
	case d.Has(dialect.LockTable):
		var micros int64
		err = c.Query(ctx, labelledHolder, store.Into(&h.Session, &h.Client, &micros, &h.Transaction), tagOf(name))
		h.Age = time.Duration(micros) * time.Microsecond
		return h, err
	case d.Has(dialect.DirtyReads):
		return uncommittedHolder(ctx, c, name)
	}
	return h, nil
}

func uncommittedHolder(ctx context.Context, c *store.Conn, name string) (h Holder, err error) {
	var k row
	k.Name, k.Shared = name, true // which leaves out the rows of readers
	open, err := uncommittedWriters(ctx, c, k)
	if err != nil {
		return h, err
	}
	for _, w := range open {
		if session, ok := strings.CutPrefix(w.owner, Txlock+" "); ok {
			var now int64
			h.Transaction = fmt.Sprint(session, " ", w.expires)
			h.Session, _ = strconv.ParseInt(session, 10, 64) // the server wrote it
			err = c.Query(ctx, sessionHost, store.Into(&h.Client, &now), h.Session)
			h.Age = max(time.Duration(now-w.expires)*time.Microsecond+rowLife, 0)
		}
	}
	return h, err
}
