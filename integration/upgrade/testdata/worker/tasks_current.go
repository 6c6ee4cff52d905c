package main

import (
	"context"

	"github.com/sqllock/sqllock/tasks"
)

func init() {
	onQueue("enqueue-ordered", func(ctx context.Context, q *tasks.Queue, args []string) (string, error) { // KEY PAYLOAD
		return "", q.Enqueue(ctx, tasks.Request{Kind: "kind", Key: binary + args[0], Payload: []byte(binary + args[1])}, tasks.Ordered())
	})
}
