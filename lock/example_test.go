package lock_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
)

// exampleLocker needs no database. A program passes uniquekey.New(db) instead.
func exampleLocker() *lock.Locker {
	locker, err := lock.New(memory.New())
	if err != nil {
		log.Fatal(err)
	}
	return locker
}

func ExampleLocker_Do() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	err := locker.Do(ctx, "account:42", func(ctx context.Context) error {
		// The context carries the hold, so a nested call passes through.
		return locker.Do(ctx, "account:42", func(context.Context) error {
			fmt.Println("settled")
			return nil
		})
	})
	fmt.Println(err)
	// Output:
	// settled
	// <nil>
}

func ExampleLocker_TryAcquire() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	lease, err := locker.TryAcquire(ctx, "report")
	if err != nil {
		log.Fatal(err)
	}
	defer lease.Release(ctx) //nolint:errcheck // a loss would have ended lease.Context

	_, err = locker.TryAcquire(ctx, "report")
	fmt.Println(err)
	// Output: sqllock: lock is busy: "report"
}

func ExampleWithMaxHold() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	err := locker.Do(ctx, "export", func(ctx context.Context) error {
		<-ctx.Done() // work that would never end
		return nil
	}, lock.WithMaxHold(10*time.Millisecond))
	fmt.Println(errors.Is(err, lock.ErrLost))
	// Output: true
}

func ExampleShared() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	_, first := locker.TryAcquire(ctx, "prices", lock.Shared())
	_, second := locker.TryAcquire(ctx, "prices", lock.Shared())
	_, writer := locker.TryAcquire(ctx, "prices")
	fmt.Println(first, second, errors.Is(writer, lock.ErrBusy))
	// Output: <nil> <nil> true
}

func ExampleWithPermits() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	for range 3 {
		_, err := locker.TryAcquire(ctx, "partner-api", lock.WithPermits(2))
		fmt.Println(err)
	}
	// Output:
	// <nil>
	// <nil>
	// sqllock: lock is busy: "partner-api"
}

func ExampleLocker_DoAll() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	balance := map[string]int{"ann": 100, "bob": 0}
	err := locker.DoAll(ctx, []string{"bob", "ann"}, func(context.Context) error {
		balance["ann"] -= 30
		balance["bob"] += 30
		return nil
	})
	fmt.Println(balance, err)
	// Output: map[ann:70 bob:30] <nil>
}

func ExampleFair() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	err := locker.Do(ctx, "printer", func(context.Context) error {
		fmt.Println("everyone who came earlier has had a turn")
		return nil
	}, lock.Fair(), lock.WithWait(time.Minute))
	fmt.Println(err)
	// Output:
	// everyone who came earlier has had a turn
	// <nil>
}
