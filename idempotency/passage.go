package idempotency

// Do needs a claim and a lease, and at its end stores a result and releases. Where it can, it
// does each pair in one statement, which concurrent calls share. Whatever those statements
// leave undone is done step by step, as in do.go.

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/host"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
)

var (
	start        = statement("start", dialect.Arrays)
	finish       = statement("finish", dialect.Arrays)
	finishJoined = statement("finish_joined", dialect.InsertID)
)

// maxShared is the largest result in a shared statement.
const maxShared = 16 << 10

// A passage is one attempt of Do, from the taking of its lease to the release. It is a leases.Rider.
type passage struct {
	*call
	// claims means that the claim is to be made with the lease.
	claims bool

	// claimed means that it was, and found is any row that was in the way.
	claimed bool
	found   *row

	// The lease may be released from another goroutine, once it has been lost.
	mu      sync.Mutex
	owed    duty
	result  []byte
	failure error // to store the result
}

// A duty is what has to be done with the request's row before its lease goes, since
// a row that is running without one counts as unknown.
type duty int

const (
	nothing   duty = iota
	freeClaim      // the function has yet to be called
	storeResult
)

// noteClaim is called once the request's row is this passage's.
func (p *passage) noteClaim() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.owed = freeClaim
}

// proceed is called just before the function. It fails if the lease or the caller has gone.
func (p *passage) proceed(lease context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := context.Cause(lease); err != nil {
		return err
	}
	if p.owed != freeClaim {
		return lock.ErrLost
	}
	p.owed = nothing
	return nil
}

// A share is a passage's part in a shared statement. The passage may have left, so it has copies.
type share struct {
	*call
	claimant           string
	lockKey, lockOwner string
	ttl                time.Duration
	result             string

	// The answers: of the lease's row, and of the request's.
	lease, request bool
	found          *row
}

// Take implements leases.Rider.
func (p *passage) Take(ctx context.Context, key, owner string, ttl time.Duration) error {
	if !p.claims {
		return errors.ErrUnsupported
	}
	// A claim that is cut off may still commit. One that finishes is simply freed.
	claiming, cancel := pause.Lenient(ctx, claimGrace)
	defer cancel()
	s := &share{call: p.call, claimant: p.owner, lockKey: key, lockOwner: owner, ttl: ttl}
	switch err := p.rows.starts.Do(claiming, s); {
	case err != nil && (claiming.Err() != nil || store.Is(err, store.Broken)):
		p.freeLater()
		return cmp.Or(ctx.Err(), err)
	case errors.Is(err, lock.ErrUnavailable):
		return err
	case err != nil: // it may have been another call's fault
		return lock.ErrBusy
	case !s.lease:
		p.found = s.found
		return lock.ErrBusy
	}
	if s.request {
		p.claimed = true
		p.noteClaim()
	}
	return nil
}

func (r *rows) startAll(ctx context.Context, calls []*batch.Call[*share]) {
	var keys, hashes, notes, lockKeys stmt.Bytes
	var owners, lockOwners stmt.Texts
	var keeps, lockIDs, ttls stmt.Ints
	for _, c := range calls {
		s := c.Item
		keys, hashes, owners = append(keys, string(s.key[:])), append(hashes, string(s.hash[:])), append(owners, s.claimant)
		keeps, notes, lockIDs = append(keeps, s.keep(running)), append(notes, s.note()), append(lockIDs, s.lockID())
		lockKeys, lockOwners, ttls = append(lockKeys, s.lockKey), append(lockOwners, s.lockOwner), append(ttls, s.ttl.Microseconds())
	}
	var unanswered error // an earlier try, which may have committed
	err := r.store.Quick(ctx, func(conn *store.Conn) error {
		err := conn.Query(ctx, start, func(scan store.Scan) error { return scanStart(scan, calls) },
			keys, hashes, owners, keeps, notes, lockIDs, lockKeys, lockOwners, ttls, host.Label(), maxShared)
		if store.Is(err, store.Broken) {
			unanswered = err
		}
		return err
	})
	for _, c := range calls {
		if answered := c.Item.request || c.Item.found != nil; err == nil && answered {
			c.Answer(nil)
		} else { // what is in its way may be that try, which is still committing
			c.Answer(cmp.Or(unanswered, err))
		}
	}
}

func scanStart(scan store.Scan, calls []*batch.Call[*share]) error {
	var place int
	var lease, request, large bool
	var r row
	if err := scan(&place, &lease, &request, &r.hash, &r.owner, &r.state, &r.result, &large); err != nil {
		return err
	}
	s := calls[place-1].Item
	s.lease, s.request, s.found = lease, request, nil
	switch {
	case r.owner == s.claimant: // by a try whose answer was lost
		s.lease, s.request = true, true
	case r.state != "" && !large:
		s.found = &r
	}
	return nil
}

// undoStart frees a claim that was made after its caller had left.
func undoStart(s *share, err error) {
	if err == nil && s.request {
		s.freeLater()
	}
}

// Release implements leases.Rider.
func (p *passage) Release(ctx context.Context, key, owner string) (dropped bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.owed == storeResult {
		s := &share{call: p.call, claimant: p.owner, lockKey: key, lockOwner: owner, result: string(p.result)}
		if p.finishWithLease(ctx, s) == nil && s.request {
			p.owed = nothing
			return s.lease
		}
	}
	p.settle(ctx)
	return false
}

// end is for a lease that was lost, and so not released. It returns any failure to store the result.
func (p *passage) end(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.settle(ctx)
	return p.failure
}

func (p *passage) settle(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	switch p.owed {
	case storeResult:
		p.failure = p.record(ctx, p.result)
	case freeClaim:
		p.freeOrWarn(ctx)
	case nothing:
	}
	p.owed = nothing
}

// keep has the result stored: with the release if it can, and otherwise now, while the lease is still renewed.
func (p *passage) keep(ctx context.Context, result []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.owed, p.result = storeResult, result
	if d := p.store.Dialect(); len(result) > maxShared || !finish.In(d) && !finishJoined.In(d) {
		p.settle(ctx)
	}
}

func (p *passage) finishWithLease(ctx context.Context, s *share) error {
	if finish.In(p.store.Dialect()) {
		return p.rows.finishes.Do(ctx, s)
	}
	return p.store.Vital(ctx, func(conn *store.Conn) error {
		r, err := conn.Exec(ctx, finishJoined, s.key[:], s.claimant, []byte(s.result), s.config.retention.Microseconds(), []byte(s.lockKey), s.lockOwner)
		s.request, s.lease = r.Rows > 0, r.Rows > 0
		return err
	})
}

func (r *rows) finishAll(ctx context.Context, calls []*batch.Call[*share]) {
	var keys, results, lockKeys stmt.Bytes
	var owners, lockOwners stmt.Texts
	var keeps stmt.Ints
	for _, c := range calls {
		s := c.Item
		keys, owners = append(keys, string(s.key[:])), append(owners, s.claimant)
		results, keeps = append(results, s.result), append(keeps, s.config.retention.Microseconds())
		lockKeys, lockOwners = append(lockKeys, s.lockKey), append(lockOwners, s.lockOwner)
	}
	batch.Answer(calls, r.store.Vital(ctx, func(conn *store.Conn) error {
		for _, c := range calls {
			c.Item.request, c.Item.lease = false, false
		}
		return conn.Query(ctx, finish, func(scan store.Scan) error {
			var place int
			var released bool
			err := scan(&place, &released)
			if err == nil {
				calls[place-1].Item.request, calls[place-1].Item.lease = true, released
			}
			return err
		}, keys, owners, results, keeps, lockKeys, lockOwners)
	}))
}
