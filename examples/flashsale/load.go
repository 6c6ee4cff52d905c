package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"
)

const concurrency = 32

// An answer is what a submission ended with, after any retries.
type answer struct {
	status  int
	body    string
	took    time.Duration
	retries int
}

// load has each buyer double-click: two submissions with one key, at once.
func load(ctx context.Context, db database, targets []string, buyers int) error {
	client := &http.Client{Timeout: time.Minute, Transport: &http.Transport{MaxIdleConnsPerHost: concurrency}}
	defer client.CloseIdleConnections()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	answers, next := make([]answer, 2*buyers), make(chan int)
	start := time.Now()
	var crowd sync.WaitGroup
	for range concurrency {
		crowd.Go(func() {
			for i := range next {
				var err error
				if answers[i], err = submit(ctx, client, targets, i/2); err != nil {
					stop(err)
				}
			}
		})
	}
	for i := 0; i < len(answers) && ctx.Err() == nil; i++ {
		next <- i
	}
	close(next)
	crowd.Wait()
	if err := context.Cause(ctx); err != nil {
		return err
	}

	elapsed, retries := time.Since(start), 0
	took := make([]time.Duration, len(answers))
	for i, a := range answers {
		took[i], retries = a.took.Round(10*time.Microsecond), retries+a.retries
	}
	slices.Sort(took)
	fmt.Printf("%d submissions and %d retries in %v: %.0f a second\n", len(answers), retries, elapsed.Round(time.Millisecond), float64(len(answers))/elapsed.Seconds())
	fmt.Printf("latency: median %v, p99 %v, max %v\n", took[len(took)/2], took[len(took)*99/100], took[len(took)-1])
	return audit(ctx, db, answers)
}

// submit retries as a good client does: with the same key, on any instance.
func submit(ctx context.Context, client *http.Client, targets []string, buyer int) (a answer, err error) {
	for start := time.Now(); ; a.retries++ {
		a.status, a.body, err = post(ctx, client, targets[rand.N(len(targets))], buyer)
		a.took = time.Since(start)
		passing := a.status == http.StatusConflict || a.status == http.StatusTooManyRequests || a.status >= http.StatusInternalServerError
		if err == nil && !passing {
			return a, nil
		}
		if a.took > 2*time.Minute || ctx.Err() != nil {
			return a, errors.Join(fmt.Errorf("buyer %d gave up with status %d", buyer, a.status), err)
		}
		time.Sleep(time.Millisecond << min(a.retries, 8))
	}
}

func post(ctx context.Context, client *http.Client, target string, buyer int) (int, string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target+"/orders", nil)
	if err != nil {
		return 0, "", err
	}
	req.Header.Set("X-User", strconv.Itoa(buyer))
	req.Header.Set("Idempotency-Key", "the-sale")
	resp, err := client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(body), err
}
