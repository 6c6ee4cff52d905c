package orders

import (
	"context"
	"encoding/hex"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

var errTimeout = errors.New("the gateway timed out")

func (s *shop) requireCharge(req idempotency.Request, want string, replayed bool, opts ...idempotency.Option) {
	s.t.Helper()
	result, err := s.charge(req, "fresh", nil, opts...)
	require.NoError(s.t, err)
	require.Equal(s.t, idempotency.Result{Value: []byte(want), Replayed: replayed}, result)
}

func (s *shop) requireUnknown(req idempotency.Request, opts ...idempotency.Option) {
	s.t.Helper()
	_, err := s.charge(req, "fresh", nil, opts...)
	require.ErrorIs(s.t, err, idempotency.ErrUnknownOutcome)
}

func TestUnknownOutcomes(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s, ctx := newShop(t, tg), t.Context()
		for _, key := range []string{"settled", "forgotten", "retried", "retried in tx"} {
			_, err := s.charge(withKey(key), "", errTimeout)
			require.Equal(t, errTimeout, err)
			s.requireUnknown(withKey(key))
		}
		require.Panics(t, func() { _, _ = s.Do(ctx, request, func(context.Context) ([]byte, error) { panic("boom") }) })
		_, err := s.order(request)
		require.ErrorIs(t, err, idempotency.ErrUnknownOutcome)
		s.requireUnknown(request)

		require.NoError(t, s.Settle(ctx, "user", "settled", []byte("by hand")))
		s.requireCharge(withKey("settled"), "by hand", true)
		require.ErrorIs(t, s.Forget(ctx, "user", "settled"), idempotency.ErrNotUnknown)
		require.ErrorIs(t, s.Settle(ctx, "user", "never seen", nil), idempotency.ErrNotUnknown)

		require.NoError(t, s.Forget(ctx, "user", "forgotten"))
		s.requireCharge(withKey("forgotten"), "fresh", false)

		_, err = s.charge(idempotency.Request{Scope: "user", Key: "retried"}, "", nil, idempotency.RetryUnknown())
		require.ErrorIs(t, err, idempotency.ErrMismatch)
		s.requireCharge(withKey("retried"), "fresh", false, idempotency.RetryUnknown())
		s.requireCharge(withKey("retried"), "fresh", true, idempotency.RetryUnknown())
		require.False(t, s.mustOrder(withKey("retried in tx"), idempotency.RetryUnknown()).Replayed)

		_, err = s.charge(withKey("declined"), "", idempotency.Retryable(errTimeout))
		require.ErrorIs(t, err, errTimeout)
		s.requireCharge(withKey("declined"), "fresh", false)
	})
}

func TestWorkOutlastsItsTTLAndItsCaller(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, b, g := newShop(t, tg, idempotency.WithTTL(ttl)), newShop(t, tg), newGate(t)
		ctx, disconnect := context.WithCancel(t.Context())
		defer disconnect()
		first := start(func() (idempotency.Result, error) {
			return a.Do(ctx, request, func(ctx context.Context) ([]byte, error) {
				if _, ok := lock.FromContext(ctx); ok {
					return nil, errors.New("the guard's own lease shows")
				}
				g.pass()
				return []byte("charged"), nil
			})
		})
		await.Value(t, g.reached)
		disconnect()
		_, err := b.charge(request, "again", nil, idempotency.WithWait(ttl*3/2))
		require.ErrorIs(t, err, idempotency.ErrInProgress)
		_, err = b.order(request)
		require.ErrorIs(t, err, idempotency.ErrInProgress)
		_, err = b.charge(idempotency.Request{Scope: request.Scope, Key: request.Key}, "", nil)
		require.ErrorIs(t, err, idempotency.ErrMismatch)
		require.ErrorIs(t, b.Forget(t.Context(), request.Scope, request.Key), idempotency.ErrInProgress)

		close(g.opened)
		require.NoError(t, await.Value(t, first).err)
		b.requireCharge(request, "charged", true)
	})
}

func TestLostReplies(t *testing.T) {
	target.Each(t, target.Databases(servers.Kinds()...), func(t *testing.T, tg target.Target) {
		proxied, link := tg.Proxied(t)
		s := newShop(t, proxied)
		sent := func(text string) []byte {
			if tg.Kind.IsPostgres() { // in an array
				return hex.AppendEncode(nil, []byte(text))
			}
			return []byte(text)
		}
		lost := link.LoseReply(sent("the label")) // which only the claim has
		labelled := request
		labelled.Label = "the label"
		result, err := s.Do(t.Context(), labelled, func(context.Context) ([]byte, error) {
			await.Value(t, lost)
			lost = link.LoseReply(sent("charged"))
			return []byte("charged"), nil
		})
		require.NoError(t, err)
		require.Equal(t, "charged", string(result.Value))
		await.Value(t, lost)
		s.requireCharge(request, "charged", true)
	})
}

func TestClosedGuardRefuses(t *testing.T) {
	t.Parallel()
	s := newShop(t, target.New(t, target.Pair{Strategy: "uniquekey", Kind: target.SQLite}))
	require.NoError(t, s.Close(t.Context()))
	_, err := s.order(request)
	require.ErrorIs(t, err, lock.ErrClosed)
}

func TestRetryableFreesOnlyItsOwnKey(t *testing.T) {
	t.Parallel()
	s := newShop(t, target.New(t, target.Pair{Strategy: "uniquekey", Kind: target.SQLite}))
	nested := func(key string, wrap func(error) error) {
		_, err := s.Do(t.Context(), withKey(key), func(context.Context) ([]byte, error) {
			_, err := s.charge(withKey("receipt"), "", idempotency.Retryable(errTimeout))
			return nil, wrap(err)
		})
		require.ErrorIs(t, err, errTimeout)
	}
	nested("charged", func(err error) error { return err })
	s.requireUnknown(withKey("charged"))
	nested("declined", idempotency.Retryable)
	s.requireCharge(withKey("declined"), "fresh", false)
}

func TestCallerThatLeavesDuringTheClaimRuinsNothing(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		s.client.MustExec(t, "CREATE FUNCTION slowly() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END'")
		s.client.MustExec(t, "CREATE TRIGGER slowly AFTER INSERT ON sqllock_requests FOR EACH ROW EXECUTE FUNCTION slowly()")
		delay, err := s.client.Begin()
		require.NoError(t, err)
		defer delay.Rollback()
		_, err = delay.Exec("SELECT pg_advisory_xact_lock(1)")
		require.NoError(t, err)

		ctx, leave := context.WithCancel(t.Context())
		result := await.Go(func() error {
			_, err := s.Do(ctx, request, func(context.Context) ([]byte, error) { return []byte("too late"), nil })
			return err
		})
		await.Until(t, "the claim is under way", func() bool {
			return s.client.Int(t, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'") == 1
		})
		leave()
		time.AfterFunc(200*time.Millisecond, func() { delay.Rollback() }) // a slow commit
		require.ErrorIs(t, await.Value(t, result), context.Canceled)
		await.Until(t, "a retry runs", func() bool {
			retry, err := s.charge(request, "fresh", nil)
			return err == nil && string(retry.Value) == "fresh"
		})
	})
}

// A duplicate that cannot have the key's lease must not be in the way of another caller's
// claim, or each would answer that the other is in progress.
func TestDuplicateThatCannotRunTurnsNobodyAway(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		first, duplicate := newShop(t, tg), newShop(t, tg)
		locker := first.client.Locker(t)
		for _, key := range target.Numbered("key %d", 40) {
			var id string
			_, err := first.Do(t.Context(), withKey(key), func(ctx context.Context) ([]byte, error) {
				id = idempotency.IDFrom(ctx)
				return nil, idempotency.Retryable(errTimeout)
			})
			require.ErrorIs(t, err, errTimeout)
			lease, err := locker.Acquire(t.Context(), "sqllock:request:"+id)
			require.NoError(t, err)

			refused := make(chan struct{})
			noteRefusal := sync.OnceFunc(func() { close(refused) })
			replayed := await.Go(func() error {
				for {
					_, err := duplicate.charge(withKey(key), "twice", nil)
					noteRefusal()
					if !errors.Is(err, idempotency.ErrInProgress) {
						return err
					}
				}
			})
			await.Value(t, refused)
			require.False(t, first.mustOrder(withKey(key)).Replayed)
			require.NoError(t, await.Value(t, replayed))
			require.NoError(t, lease.Release(t.Context()))
		}
	})
}
