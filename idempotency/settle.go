package idempotency

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	unsettled = statement("unsettled")
	settle    = statement("settle")
)

// ErrNotUnknown means that there is nothing to settle: the key has a result, or
// is not stored at all.
var ErrNotUnknown = errors.New("sqllock: the outcome of this key is not unknown")

// Unsettled describes a call of [Guard.Do] that has no result.
type Unsettled struct {
	// ID is what [IDFrom] gave the work.
	ID    string
	Label string
	// Age is the time since the request began, or zero if its row does not say.
	Age time.Duration
	// Running means that the work is still going on. Otherwise its outcome is unknown.
	Running bool
	// Error is why the outcome is unknown, if that was recorded.
	Error string
	// Expires is when the key is dropped, so that a retry runs afresh. It is zero for one that
	// is running, or that crashed and has had no retry: those are kept.
	Expires time.Time
	// Version tells this attempt from a later one with the same ID.
	Version string
}

// describe reads a row's note.
func describe(key []byte, r *row, now int64) (u Unsettled, namespace string) {
	u.ID, u.Version = hex.EncodeToString(key), r.owner
	began, spelled, _ := strings.Cut(string(r.result), " ")
	if micros, err := strconv.ParseInt(began, 10, 64); err == nil {
		u.Age = time.Duration(max(now-micros, 1)) * time.Microsecond
	}
	namespace, u.Label = keys.Decode(spelled)
	_, _, u.Error = keys.Parent(spelled)
	return u, namespace
}

// List returns the requests in the guard's namespace that are running or whose outcome
// is unknown, the oldest first. Those of DoTx and DoIn are never among them.
func (g *Guard) List(ctx context.Context) (list []Unsettled, err error) {
	all, err := readUnsettled(ctx, g.store)
	list = all[g.defaults.namespace]
	slices.SortFunc(list, func(a, b Unsettled) int {
		return cmp.Or(cmp.Compare(cmp.Or(b.Age, math.MaxInt64), cmp.Or(a.Age, math.MaxInt64)), cmp.Compare(a.ID, b.ID))
	})
	return list, err
}

// readUnsettled returns the requests by namespace.
func readUnsettled(ctx context.Context, s *store.Store) (all map[string][]Unsettled, err error) {
	err = s.Run(ctx, func(conn *store.Conn) error {
		all = map[string][]Unsettled{}
		return conn.Query(ctx, unsettled, func(scan store.Scan) error {
			var key []byte
			var r row
			var expires, now int64
			var alive bool
			err := scan(&key, &r.result, &r.owner, &r.state, &expires, &now, &alive)
			u, namespace := describe(key, &r, now)
			u.Running = alive
			if r.state == running && !alive {
				u.Error = ownerGone
			}
			if !alive && expires-now < whileRunning.Microseconds()/2 {
				u.Expires = time.UnixMicro(expires).UTC()
			}
			all[namespace] = append(all[namespace], u)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return all, nil
}

// Settle records that a request whose outcome was unknown did take effect.
// Retries are given value. For a middleware's key, pass [Response.Bytes], or
// text that [ParseResponse] reads. A value that starts as an HTTP response but is not
// one is refused with [ErrUnreadableResponse].
func (g *Guard) Settle(ctx context.Context, scope, key string, value []byte) error {
	hashed, err := g.keyOf(scope, key)
	if err != nil {
		return err
	}
	return g.SettleID(ctx, hex.EncodeToString(hashed[:]), value)
}

// SettleID is [Guard.Settle] for a request that [Guard.List] has shown.
func (g *Guard) SettleID(ctx context.Context, id string, value []byte) error {
	return g.SettleIf(ctx, Unsettled{ID: id}, value)
}

// SettleIf is SettleID for exactly the attempt that was shown. If the request has run
// again since, it returns [ErrNotUnknown]. An empty [Unsettled.Version] stands for any.
func (g *Guard) SettleIf(ctx context.Context, seen Unsettled, value []byte) error {
	if err := checkSize(value); err != nil {
		return err
	}
	if _, err := ParseResponse(value); err != nil {
		return err
	}
	_, err := g.byHand(ctx, seen, func(c *call, conn *store.Conn, owner string) error {
		// The row is kept no shorter than its own guard asked, whatever this one's retention.
		_, err := conn.Exec(ctx, settle, c.key[:], owner, value, c.config.retention.Microseconds())
		return err
	})
	return err
}

// Forget records that a request whose outcome was unknown had no effect. A retry
// runs afresh. It also frees the key of a DoTx whose host has been frozen for a TTL.
func (g *Guard) Forget(ctx context.Context, scope, key string) error {
	hashed, err := g.keyOf(scope, key)
	if err != nil {
		return err
	}
	return g.ForgetID(ctx, hex.EncodeToString(hashed[:]))
}

// ForgetID is [Guard.Forget] for a request that [Guard.List] has shown.
func (g *Guard) ForgetID(ctx context.Context, id string) error {
	return g.ForgetIf(ctx, Unsettled{ID: id})
}

// ForgetIf is to ForgetID what [Guard.SettleIf] is to SettleID.
func (g *Guard) ForgetIf(ctx context.Context, seen Unsettled) error {
	freed, err := g.byHand(ctx, seen, func(c *call, conn *store.Conn, owner string) error { return c.forget(ctx, conn, owner) })
	if freed {
		return nil
	}
	return err
}

// byHand calls fn for an unsettled row, with its lock held. freed means that there was
// none, but a frozen transaction, which has been ended.
func (g *Guard) byHand(ctx context.Context, seen Unsettled, fn func(c *call, conn *store.Conn, owner string) error) (freed bool, err error) {
	key, err := hex.DecodeString(strings.TrimSpace(seen.ID))
	if err != nil || len(key) != len(digest{}) {
		return false, fmt.Errorf("%w: a request's id is 64 hexadecimal digits, and %.100q is not", keys.ErrInvalid, seen.ID)
	}
	c, err := g.newCall(digest(key), g.defaults)
	if err != nil {
		return false, err
	}
	defer g.calls.Done()
	err = c.locked(ctx, func(ctx context.Context) error {
		other, err := c.bury(ctx)
		if err == nil && other == nil && seen.Version == "" {
			freed, err = c.endFrozen(ctx)
		}
		if err != nil || other == nil || other.state == done {
			return cmp.Or(err, ErrNotUnknown)
		}
		if _, namespace := describe(key, other, 0); namespace != c.config.namespace {
			return fmt.Errorf("%w in this namespace; it belongs to %q", ErrNotUnknown, namespace)
		}
		if seen.Version != "" && seen.Version != other.owner {
			return fmt.Errorf("%w for the attempt that was listed; it has run again since", ErrNotUnknown)
		}
		return c.store.Quick(ctx, func(conn *store.Conn) error { return fn(c, conn, other.owner) })
	})
	if errors.Is(err, errLockedOut) {
		return false, ErrInProgress
	}
	return freed, err
}
