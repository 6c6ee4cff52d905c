package orders

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

// A gateway charges for every POST, and looks a charge up by its reference.
type gateway struct {
	mu      sync.Mutex
	charges []string
	answer  func() // is called between a charge and its answer
}

func (g *gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	if r.Method == http.MethodPost {
		g.charges = append(g.charges, r.URL.Path)
		defer g.answer()
	}
	defer g.mu.Unlock()
	for i, reference := range g.charges {
		if reference == r.URL.Path {
			fmt.Fprint(w, "charge ", i+1)
			return
		}
	}
	http.NotFound(w, r)
}

func callGateway(ctx context.Context, method, url string) (body []byte, found bool, err error) {
	req, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, false, err
	}
	req.Close = true
	response, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, false, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return body, response.StatusCode == http.StatusOK, err
}

func pay(ctx context.Context, g *idempotency.Guard, url string, at func(step string)) (idempotency.Result, error) {
	return g.Do(ctx, request, func(ctx context.Context) ([]byte, error) {
		at("before the gateway is called")
		defer at("after the gateway answers")
		receipt, _, err := callGateway(ctx, http.MethodPost, url+"/"+idempotency.IDFrom(ctx))
		return receipt, err
	}, idempotency.WithWait(patience), idempotency.WithRecovery(func(ctx context.Context, u idempotency.Unsettled) ([]byte, bool, error) {
		return callGateway(ctx, http.MethodGet, url+"/"+u.ID)
	}))
}

func payProcess(args []string) error {
	g, _, err := openGuard(args[0])
	if err == nil {
		_, err = pay(context.Background(), g, args[1], func(step string) {
			if step == args[2] {
				fmt.Println("at", step)
				awaitLine()
			}
		})
	}
	return err
}

func TestAChargeThatIsKilledEndsWithOneChargeAndNoHuman(t *testing.T) {
	t.Parallel()
	const unanswered = "before the gateway answers"
	for _, step := range []string{"before the gateway is called", unanswered, "after the gateway answers"} {
		t.Run(step, func(t *testing.T) {
			target.EachDatabase(t, func(t *testing.T, tg target.Target) {
				bank, charged := &gateway{answer: func() {}}, newGate(t)
				if step == unanswered {
					bank.answer = charged.pass
				}
				server := httptest.NewServer(bank)
				t.Cleanup(server.Close)
				p := proc.Start(t, "pay", tg.ForQueries().URL(), server.URL, step)
				if step == unanswered {
					await.Value(t, charged.reached)
				} else {
					p.Expect("at "+step, patience)
				}
				p.Kill()
				close(charged.opened)

				var retries sync.WaitGroup
				for range 3 {
					s := newShop(t, tg)
					retries.Go(func() {
						result, err := pay(t.Context(), s.Guard, server.URL, func(string) {})
						assert.NoError(t, err)
						assert.Equal(t, "charge 1", string(result.Value))
					})
				}
				retries.Wait()
				server.Close()
				require.Len(t, bank.charges, 1)
			})
		})
	}
}

func TestARecoveryThatCannotTellLeavesTheOutcomeUnknown(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s, other, down := newShop(t, tg), newShop(t, tg), errors.New("the gateway is down")
		req := request
		req.Label = "order 17"
		_, err := s.charge(req, "", down)
		require.ErrorIs(t, err, down)

		var asked atomic.Int32
		unsure := idempotency.WithRecovery(func(_ context.Context, u idempotency.Unsettled) ([]byte, bool, error) {
			asked.Add(1)
			assert.Equal(t, "order 17", u.Label)
			assert.Positive(t, u.Age)
			assert.ErrorIs(t, other.ForgetID(t.Context(), u.ID), idempotency.ErrInProgress, "it is asked under the lease")
			return nil, false, down
		})
		for range 2 {
			_, err = s.charge(req, "again", nil, unsure, idempotency.RetryUnknown())
			require.ErrorIs(t, err, idempotency.ErrUnknownOutcome)
			require.ErrorIs(t, err, down)
		}
		req.Payload = []byte("another")
		_, err = s.charge(req, "again", nil, unsure)
		require.ErrorIs(t, err, idempotency.ErrMismatch)
		require.EqualValues(t, 2, asked.Load())
	})
}

func (s *shop) list() []idempotency.Unsettled {
	list, err := s.List(s.t.Context())
	require.NoError(s.t, err)
	return list
}

func TestUnsettledRequestsAreListedAndSettledByID(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s, g, timeout := newShop(t, tg), newGate(t), errors.New("timed out")
		labels := []string{"caf\u00e9 \x00 \xff 1", strings.Repeat("\u20ac", 400), ""}
		for i, label := range labels[:2] {
			req := withKey(fmt.Sprint(i))
			req.Label = label
			_, err := s.charge(req, "", timeout)
			require.ErrorIs(t, err, timeout)
			await.Until(t, "the clock to move on", func() bool { return s.list()[i].Age > 2*time.Millisecond })
		}
		s.requireCharge(withKey("done"), "fresh", false)
		running := start(func() (idempotency.Result, error) {
			return s.Do(t.Context(), request, func(context.Context) ([]byte, error) { g.pass(); return nil, nil })
		})
		await.Value(t, g.reached)

		list := s.list()
		require.Len(t, list, 3)
		labels[1] = strings.Repeat("\u20ac", 341)
		for i, u := range list {
			require.Equal(t, labels[i], u.Label)
			require.Equal(t, i == 2, u.Running)
			require.Less(t, u.Age, patience)
		}
		require.ErrorIs(t, s.ForgetID(t.Context(), list[2].ID), idempotency.ErrInProgress)
		require.ErrorIs(t, s.ForgetID(t.Context(), list[0].ID[:8]), lock.ErrInvalidKey)
		require.NoError(t, s.SettleID(t.Context(), list[0].ID, []byte("by hand")))
		require.NoError(t, s.ForgetID(t.Context(), list[1].ID))
		close(g.opened)
		require.NoError(t, await.Value(t, running).err)

		require.Empty(t, s.list())
		s.requireCharge(withKey("0"), "by hand", true)
		s.requireCharge(withKey("1"), "fresh", false)
	})
}

func TestAKilledRequestIsListedAsUnknownWithoutARetry(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s, p := newShop(t, tg), stalled(t, tg, "the effect")
		require.True(t, s.list()[0].Running)
		p.Kill()
		await.Until(t, "its lease to end", func() bool { return !s.list()[0].Running })
		require.NoError(t, s.SettleID(t.Context(), s.list()[0].ID, []byte("by hand")))
		s.requireCharge(request, "by hand", true)
	})
}

func TestNamespacesNeverAnswerEachOther(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		var shops []*shop
		for _, name := range []string{"", "a", "b"} {
			s := newShop(t, tg, idempotency.WithNamespace(name))
			s.requireCharge(request, "fresh", false)
			_, err := s.charge(withKey("lost"), "", io.EOF)
			require.ErrorIs(t, err, io.EOF)
			require.Len(t, s.list(), 1)
			shops = append(shops, s)
		}
		require.ErrorIs(t, shops[0].ForgetID(t.Context(), shops[1].list()[0].ID), idempotency.ErrNotUnknown)
		require.NoError(t, shops[1].Forget(t.Context(), request.Scope, "lost"))
		require.Empty(t, shops[1].list())
		require.Len(t, shops[2].list(), 1)
		_, err := shops[0].order(request, idempotency.WithNamespace("a"))
		require.ErrorContains(t, err, "give WithNamespace to New")
	})
}

func TestAnEventHasTheErrorAndTheDuration(t *testing.T) {
	events := make(chan idempotency.Event, 1)
	s := newShop(t, target.New(t, target.Databases(target.SQLite)[0]), idempotency.WithEventHook(func(e idempotency.Event) { events <- e }))
	var id string
	var worked time.Duration
	_, err := s.Do(t.Context(), idempotency.Request{Key: "k", Label: "order 17"}, func(ctx context.Context) ([]byte, error) {
		began := time.Now()
		s.list()
		id, worked = idempotency.IDFrom(ctx), time.Since(began)
		return nil, io.EOF
	})
	require.ErrorIs(t, err, io.EOF)
	e := await.Value(t, events)
	require.Greater(t, e.Duration, worked)
	require.Equal(t, idempotency.Event{Outcome: idempotency.Failed, ID: id, Label: "order 17", Duration: e.Duration, Err: io.EOF}, e)
}
