package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sqllock/sqllock/tasks"
)

// Keys and payloads start with bytes that are no text.
const binary = "\xff\x00"

var newQueue = sync.OnceValues(func() (*tasks.Queue, error) { return tasks.New(db, locker) })

func init() {
	onQueue("enqueue", enqueue) // KEY PAYLOAD [once|later]
	onQueue("work", workOff)
	onQueue("tasks", listTasks)
	onQueue("retry", func(ctx context.Context, q *tasks.Queue, args []string) (string, error) { // KEY
		return "", q.Retry(ctx, "kind", binary+args[0])
	})
	commands["stop-work"] = func(context.Context, []string) (string, error) { return "", stoppers.get("queue")() }
}

func onQueue(name string, command func(context.Context, *tasks.Queue, []string) (string, error)) {
	commands[name] = func(ctx context.Context, args []string) (string, error) {
		q, err := newQueue()
		if err != nil {
			return "", err
		}
		return command(ctx, q, args)
	}
}

func enqueue(ctx context.Context, q *tasks.Queue, args []string) (string, error) {
	var opts []tasks.EnqueueOption
	for _, word := range args[2:] {
		opts = append(opts, map[string]tasks.EnqueueOption{"once": tasks.Once(time.Hour), "later": tasks.After(time.Hour)}[word])
	}
	return "", q.Enqueue(ctx, tasks.Request{Kind: "kind", Key: binary + args[0], Payload: []byte(binary + args[1])}, opts...)
}

// workOff gives each task its payload as its effect. The release fails the payload "fatal".
func workOff(ctx context.Context, q *tasks.Queue, _ []string) (string, error) {
	err := q.HandleTx("kind", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
		payload, whole := strings.CutPrefix(string(task.Payload), binary)
		if !whole || payload == "fatal" && build == "released" {
			return errors.New("out of paper")
		}
		return effect(ctx, tx, payload)
	}, tasks.WithRetries(0, time.Second))
	if err == nil {
		runUntilStopped(ctx, "queue", q.Run)
	}
	return "", err
}

func listTasks(ctx context.Context, q *tasks.Queue, _ []string) (string, error) {
	var lines strings.Builder
	for _, state := range []tasks.State{tasks.Delayed, tasks.Dead} {
		list, err := q.List(ctx, tasks.Query{State: state})
		if err != nil {
			return "", err
		}
		for _, t := range list {
			fmt.Fprintf(&lines, "%s %s time=%d attempts=%d error=%q\n", strings.TrimPrefix(t.Key, binary), t.State, t.Time.UnixMicro(), t.Attempts, t.Error)
		}
	}
	return lines.String(), nil
}
