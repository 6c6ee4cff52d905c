package kinds

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

func candidate(t *testing.T, tg target.Target, name string) *election.Election {
	c := tg.Connect(t)
	e, err := election.New(c.Handle, c.Locker(t, lock.WithTTL(ttl)), "e", election.As(name))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, e.Resign(context.Background())) })
	return e
}

func requireLeader(t *testing.T, e *election.Election, want string) {
	t.Helper()
	name, err := e.Leader(t.Context())
	require.NoError(t, err)
	require.Equal(t, want, name)
}

func TestLeadershipPassesAfterTheFunctionReturns(t *testing.T) {
	target.Each(t, slices.DeleteFunc(target.Pairs(), func(p target.Pair) bool { return !canElect(p) }), func(t *testing.T, tg target.Target) {
		ctx := t.Context()
		a, b := candidate(t, tg, "a\x00é"), candidate(t, tg, "b")
		_, err := b.Leader(ctx)
		require.ErrorIs(t, err, election.ErrNoLeader)

		terms, finish := make(chan context.Context, 1), make(chan struct{})
		ran := await.Go(func() error {
			return a.Run(ctx, func(term context.Context) error {
				terms <- term
				select {
				case <-finish:
				case <-ctx.Done():
				}
				return term.Err()
			})
		})
		term := await.Value(t, terms)
		require.NoError(t, a.IsLeader(ctx))
		require.ErrorIs(t, b.IsLeader(ctx), election.ErrNotLeader)
		require.ErrorContains(t, a.Run(ctx, nil), "already campaigning")

		resigned := await.Go(func() error { return a.Resign(ctx) })
		await.Value(t, term.Done())
		require.ErrorIs(t, a.IsLeader(ctx), election.ErrNotLeader)
		brief, cancel := context.WithTimeout(ctx, ttl*5/4)
		defer cancel()
		_, err = b.Campaign(brief)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		requireLeader(t, b, "a\x00é")
		require.Empty(t, resigned)

		close(finish)
		term, err = b.Campaign(ctx)
		require.NoError(t, err)
		require.NoError(t, await.Value(t, resigned))
		require.NoError(t, await.Value(t, ran))
		requireLeader(t, a, "b")

		require.NoError(t, b.Resign(ctx))
		require.ErrorIs(t, context.Cause(term), election.ErrResigned)
		_, err = a.Leader(ctx)
		require.ErrorIs(t, err, election.ErrNoLeader)

		own := errors.New("the leader's own")
		require.Equal(t, own, a.Run(ctx, func(context.Context) error { return own }))
		require.NoError(t, a.Run(ctx, a.Resign))
	})
}

func TestCutOffLeaderStopsAndStandsAgain(t *testing.T) {
	target.Each(t, slices.DeleteFunc(target.Pairs(servers.Postgres, servers.MySQL), func(p target.Pair) bool { return !canElect(p) }), func(t *testing.T, tg target.Target) {
		proxied, link := tg.Proxied(t)
		a, b := candidate(t, proxied, "a"), candidate(t, tg, "b")
		terms := make(chan context.Context, 10)
		ran := await.Go(func() error {
			return a.Run(t.Context(), func(term context.Context) error { terms <- term; <-term.Done(); return nil })
		})
		term := await.Value(t, terms)
		link.Drop()
		_, err := b.Campaign(t.Context())
		require.NoError(t, err)
		require.ErrorIs(t, context.Cause(term), lock.ErrLost)
		requireLeader(t, b, "b")

		link.Heal()
		require.NoError(t, b.Resign(t.Context()))
		await.Value(t, terms)
		require.NoError(t, a.Resign(t.Context()))
		require.NoError(t, await.Value(t, ran))
	})
}

func TestElectionRefusesForUpdateOnPostgres(t *testing.T) {
	c := target.New(t, target.Pair{Strategy: "forupdate", Kind: servers.Postgres}).Connect(t)
	_, err := election.New(c.Handle, c.Locker(t), "e")
	require.ErrorIs(t, err, lock.ErrUnsupported)
	require.ErrorContains(t, err, "uniquekey")
}

func TestGocronRunsJobsOnTheLeaderAlone(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		runs := make(chan string, 10_000)
		elections := map[string]*election.Election{"a": candidate(t, tg, "a"), "b": candidate(t, tg, "b")}
		for name, e := range elections {
			s, err := gocron.NewScheduler(gocron.WithDistributedElector(e))
			require.NoError(t, err)
			_, err = s.NewJob(gocron.DurationJob(20*time.Millisecond), gocron.NewTask(func() { runs <- name }))
			require.NoError(t, err)
			s.Start()
			defer func() { require.NoError(t, s.Shutdown()) }()
		}
		_, err := elections["a"].Campaign(t.Context())
		require.NoError(t, err)
		ran := await.Go(func() error { return elections["b"].Run(t.Context(), nil) })
		for range 10 {
			require.Equal(t, "a", await.Value(t, runs))
		}
		require.NoError(t, elections["a"].Resign(t.Context()))
		for await.Value(t, runs) != "b" {
			require.Empty(t, ran)
		}
	})
}

func TestRunReturnsTheLossOfAnotherLock(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		terms := 0
		err := candidate(t, tg, "a").Run(t.Context(), func(context.Context) error {
			if terms++; terms > 1 {
				return errors.New("it campaigned again")
			}
			return lock.ErrLost
		})
		require.ErrorIs(t, err, lock.ErrLost)
	})
}
