package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/tasks"
)

type taskCount struct {
	Kind                            string
	Waiting, Delayed, Running, Dead int
	Capped                          bool
}

type taskRow struct {
	Key, State string
	KeyBytes   []byte `json:"key_base64"`
	Time       time.Time
	Attempts   int
}

// workOn handles the kind "mail" until the test ends, and passes on each task.
func workOn(t *testing.T, tg target.Target, result error) (*tasks.Queue, <-chan tasks.Task) {
	c, ran := tg.Connect(t), make(chan tasks.Task, 100)
	q, err := tasks.New(c.Handle, c.Locker(t), tasks.WithLogger(target.Logger(t)))
	require.NoError(t, err)
	require.NoError(t, q.Handle("mail", func(_ context.Context, task tasks.Task) error { ran <- task; return result }, tasks.WithRetries(0, 0)))
	var wg sync.WaitGroup
	wg.Go(func() { assert.NoError(t, q.Run(t.Context())) })
	t.Cleanup(wg.Wait)
	return q, ran
}

func awaitCount(t *testing.T, q *tasks.Queue, want ...tasks.Count) {
	t.Helper()
	await.Until(t, "the counts are as wanted", func() bool {
		counts, err := q.Counts(t.Context(), 100)
		require.NoError(t, err)
		for i := range counts {
			counts[i].Oldest, counts[i].Served = 0, false
		}
		return slices.Equal(want, counts)
	})
}

func TestTasksAreEnqueuedListedAndMended(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const odd = "\x1b[2J\xff"
		h := newHost(t, tg)
		h.write("body", "from a file\n")
		h.run(0, "tasks", "enqueue", "mail", "flag", "--payload", "from a flag")
		h.run(0, "tasks", "enqueue", "mail", odd, "--payload-file", "body")
		h.startWithInput("\x00piped", "tasks", "enqueue", "mail", "--payload-file", "-").exits(0)
		h.run(0, "tasks", "enqueue", "mail", "later", "--after", "1h")
		require.Equal(t, []taskCount{{Kind: "mail", Waiting: 3, Delayed: 1}}, decode[[]taskCount](h, "tasks"))
		h.run(0, "tasks", "-n", "1").prints("there are more")
		require.Empty(t, decode[[]taskCount](h, "tasks", "--namespace", "other"))
		h.run(0, "tasks", "cancel", "mail", "later")

		q, ran := workOn(t, tg, errors.New("\x1b]0;title\a postgres://app:hunter2@db/app"))
		payloads := map[string]string{}
		for range 3 {
			task := await.Value(t, ran)
			payloads[task.Key] = string(task.Payload)
		}
		require.Equal(t, map[string]string{"flag": "from a flag", odd: "from a file\n", "": "\x00piped"}, payloads)
		awaitCount(t, q, tasks.Count{Kind: "mail", Dead: 3})

		table := h.run(0, "tasks", "list").prints(`"\x1b[2J\xff"`).prints(`\x1b]0;title\a`).out.String()
		require.NotContains(t, table, "\x1b")
		require.NotContains(t, table, "hunter2")
		require.Empty(t, decode[[]taskRow](h, "tasks", "list", "other"))
		dead := decode[[]taskRow](h, "tasks", "list", "mail", "--state", "dead")
		require.Len(t, dead, 3)
		require.Equal(t, dead[1:2], decode[[]taskRow](h, "tasks", "list", "--offset", "1", "-n", "1"))

		h.run(0, "tasks", "retry", "mail", odd)
		require.Equal(t, tasks.Task{Kind: "mail", Key: odd, Payload: []byte("from a file\n"), Attempt: 1}, await.Value(t, ran))
		awaitCount(t, q, tasks.Count{Kind: "mail", Dead: 3})
		for _, row := range dead { // the listing is enough to name each, even one that had no key
			if row.KeyBytes != nil {
				row.Key = string(row.KeyBytes)
			}
			h.run(0, "tasks", "discard", "mail", row.Key)
		}
		awaitCount(t, q)
		require.NotContains(t, h.run(64, "tasks", "retry", "mail", odd).prints("no dead task").err.String(), "\x1b")
	})
}

func TestTasksTimingFlags(t *testing.T) {
	h, tg := on(t, servers.Postgres)
	q, ran := workOn(t, tg, nil)
	enqueue := func(args ...string) { h.run(0, append([]string{"tasks", "enqueue", "mail"}, args...)...) }
	enqueue("throttle", "--throttle", "4h")
	enqueue("once", "--once", "1h")
	await.Value(t, ran)
	await.Value(t, ran)
	awaitCount(t, q)

	enqueue("once", "--once", "1h")
	enqueue("throttle", "--throttle", "4h")
	enqueue("after", "--after", "3600")
	enqueue("at", "--at", time.Now().Add(2*time.Hour).In(time.FixedZone("", 9*3600)).Format(time.RFC3339))
	enqueue("debounce", "--debounce", "3h", "--debounce-max", "9h")
	awaitCount(t, q, tasks.Count{Kind: "mail", Delayed: 4})
	due := map[string]float64{}
	for _, row := range decode[[]taskRow](h, "tasks", "list") {
		due[row.Key] = time.Until(row.Time).Round(time.Hour).Hours()
	}
	require.Equal(t, map[string]float64{"after": 1, "at": 2, "debounce": 3, "throttle": 4}, due)
	require.Empty(t, ran)
}

func TestTasksRefusals(t *testing.T) {
	h, _ := on(t, target.SQLite)
	h.write("big", strings.Repeat("x", tasks.MaxPayload+1))
	for args, want := range map[string]string{
		"lsit":                                 "unknown command",
		"-n 0":                                 "would count nothing",
		"list -n 0":                            "would list nothing",
		"list --state gone":                    "none of waiting",
		"list --offset 10000":                  "the first 10000",
		"discard mail k":                       "no dead task",
		"cancel mail ":                         "must be 1 to 1024",
		"enqueue mail ":                        "the key is empty",
		"enqueue \x1b k":                       "without control characters",
		"enqueue mail --once 1h":               "need a key",
		"enqueue mail k --throttle 0":          "must be positive",
		"enqueue mail k --debounce 1s":         "debounce-max",
		"enqueue mail k --at tomorrow":         "is not a time with its zone",
		"enqueue mail k --at x --after 1":      "none of the others can be",
		"enqueue mail k --payload-file big":    "over the limit",
		"enqueue mail k --payload-file nope":   "no such file",
		"enqueue m --payload= --payload-file=": "none of the others can be",
	} {
		h.run(64, strings.Split("tasks "+args, " ")...).prints(want)
	}
	require.Empty(t, decode[[]taskCount](h, "tasks"))

	bare := newHost(t, target.Empty(t, target.Pair{Strategy: "uniquekey", Kind: target.SQLite}))
	bare.run(69, "tasks").prints("migrat")
	bare.run(69, "tasks", "enqueue", "mail").prints("migrat")
}

func TestAKindIsPausedAndMendedInBulk(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, target.SQLite), func(t *testing.T, tg target.Target) {
		h := newHost(t, tg)
		h.run(0, "tasks", "pause", "mail")
		h.run(0, "tasks", "enqueue", "mail", "a")
		h.run(0, "tasks", "enqueue", "mail", "b", "--ordered")
		h.run(0, "tasks", "enqueue", "mail", "b", "--ordered")
		h.run(0, "tasks").prints("paused")
		h.run(0, "tasks", "resume", "mail")
		q, _ := workOn(t, tg, errors.New("out of paper"))
		awaitCount(t, q, tasks.Count{Kind: "mail", Waiting: 1, Dead: 2})

		h.run(0, "tasks", "pause", "mail")
		dead := decode[[]taskRow](h, "tasks", "get", "mail", "a")[0]
		require.Equal(t, "dead", dead.State)
		h.run(64, "tasks", "get", "mail", "unknown")
		h.run(64, "tasks", "retry", "mail")
		h.run(64, "tasks", "discard", "mail", "a", "--if-time", dead.Time.Add(-time.Microsecond).Format(time.RFC3339Nano))
		h.run(0, "tasks", "discard", "mail", "a", "--if-time", dead.Time.Format(time.RFC3339Nano))
		h.run(0, "tasks", "retry", "mail", "--all").prints("1 retried")
		require.Equal(t, []taskCount{{Kind: "mail", Waiting: 2}}, decode[[]taskCount](h, "tasks"))
	})
}
