package queue

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/tasks"
)

func TestOneKeysRequestsHideNoOtherKeyFromASearch(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres}, func(t *testing.T, tg target.Target) {
		const oneReading = 20_000
		in := newInstance(t, tg)
		for range oneReading / 1000 {
			require.NoError(t, in.EnqueueAll(t.Context(), slices.Repeat([]tasks.Request{{Kind: "k", Key: "order-1"}}, 1000)))
		}
		in.enqueue("k", "order-2", "")

		found, complete, err := in.Search(t.Context(), "", "order", 10)
		require.NoError(t, err)
		require.True(t, complete)
		require.Len(t, found, 2)
		require.Equal(t, []string{"order-1", "order-2"}, []string{found[0].Key, found[1].Key})
	})
}
