package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/scheduler"
)

// work is one replica of an application. It stops when its input closes.
func work(s settings) error {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()

	db, err := dburl.Open(s.db) // an application calls pgdb.New or the like
	if err != nil {
		return err
	}
	defer db.Close()
	client, err := sqllock.Open(ctx, db.Handle, sqllock.WithStrategy(dburl.Strategy(s.strategy)), sqllock.WithTTL(ttl),
		sqllock.WithNamespace(s.namespace()), sqllock.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	defer client.Close(context.Background())

	err = client.Cron.Add(s.job, "* * * * * *", func(ctx context.Context, run scheduler.Run) error {
		fmt.Println(run.Tick.Unix())
		select {
		case <-time.After(500 * time.Millisecond):
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	})
	if err != nil {
		return err
	}
	if s.ui {
		return runShop(ctx, client)
	}
	return client.Run(ctx)
}
