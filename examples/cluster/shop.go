package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/tasks"
)

// runShop does pretend work, some of which fails, so that each screen has something to show.
func runShop(ctx context.Context, client *sqllock.Client) error {
	if err := errors.Join(addJobs(client.Cron, client.Tasks), addTasks(ctx, client.Tasks)); err != nil {
		return err
	}
	for _, order := range []string{"1017", "1042"} {
		request := idempotency.Request{Key: order, Label: "charge for order " + order}
		// The error is the point: it leaves the outcome unknown.
		_, _ = client.Requests.Do(ctx, request, func(context.Context) ([]byte, error) { return nil, errors.New("the payment provider timed out") })
	}

	ctx, stop := context.WithCancel(ctx)
	var all sync.WaitGroup
	defer all.Wait()
	defer stop()
	all.Go(func() { hold(ctx, client.Locker, "export:ledger", 10*time.Minute) })
	all.Go(func() { hold(ctx, client.Locker, "catalogue", time.Minute, lock.Shared()) })
	all.Go(func() { hold(ctx, client.Locker, "image-resizer", 20*time.Second, lock.WithPermits(2)) })
	return client.Run(ctx)
}

func addJobs(cron *scheduler.Scheduler, queue *tasks.Queue) error {
	return errors.Join(
		cron.Add("sync-inventory", "*/2 * * * * *", func(ctx context.Context, run scheduler.Run) error {
			if err := pretend(ctx, 600*time.Millisecond); err != nil || run.OnDemand || run.Tick.Second()%10 != 0 {
				return err
			}
			return errors.New("warehouse API: 503 Service Unavailable")
		}),
		cron.Add("take-orders", "*/3 * * * * *", func(ctx context.Context, run scheduler.Run) error {
			return queue.Enqueue(ctx, tasks.Request{Kind: "send-receipt", Key: fmt.Sprint("order:", run.Tick.Unix()%10000)})
		}),
		cron.Add("nightly-report", "30 2 * * *", func(ctx context.Context, _ scheduler.Run) error { return pretend(ctx, 3*time.Second) }),
	)
}

func addTasks(ctx context.Context, queue *tasks.Queue) error {
	return errors.Join(
		queue.Handle("send-receipt", func(ctx context.Context, _ tasks.Task) error { return pretend(ctx, 4*time.Second) }),
		queue.Handle("call-webhook", func(context.Context, tasks.Task) error {
			return errors.New("POST https://partner.example/hook: 410 Gone")
		}, tasks.WithRetries(1, 100*time.Millisecond)),
		queue.Enqueue(ctx, tasks.Request{Kind: "call-webhook", Key: "partner:7"}),
		queue.Enqueue(ctx, tasks.Request{Kind: "call-webhook", Key: "partner:12"}),
		queue.Enqueue(ctx, tasks.Request{Kind: "send-receipt", Key: "order:gift"}, tasks.After(time.Hour)),
		queue.Enqueue(ctx, tasks.Request{Kind: "reindex", Key: "products"}), // nobody handles these, so they fall behind
	)
}

// hold takes a key again and again.
func hold(ctx context.Context, locker *lock.Locker, key string, d time.Duration, opts ...lock.Option) {
	for pretend(ctx, 100*time.Millisecond) == nil {
		_ = locker.Do(ctx, key, func(ctx context.Context) error { return pretend(ctx, d) }, opts...) // it may be released from the page
	}
}

// pretend takes about d.
func pretend(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d/2 + rand.N(d)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
