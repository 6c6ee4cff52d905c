// Command cluster starts three processes that share a per-second job, kills one
// while it holds the job's lock, and shows who ran each tick. With -ui the
// processes keep running a small shop, and it serves their status page.
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const ttl = 2 * time.Second

type settings struct {
	db, strategy, job string
	ui                bool
}

// namespace keeps the shop apart from whatever else is in a database that was given.
func (s settings) namespace() string {
	if s.ui {
		return "example-shop"
	}
	return ""
}

func main() {
	var s settings
	flag.StringVar(&s.db, "db", "", "database `URL`: postgres://, mysql:// or sqlite:PATH (default: SQLite in a temporary folder)")
	flag.StringVar(&s.strategy, "strategy", "uniquekey", "uniquekey, forupdate or advisory")
	flag.BoolVar(&s.ui, "ui", false, "keep running, and serve the status page on loopback")
	flag.Parse()

	var err error
	s.job = os.Getenv("CLUSTER_JOB")
	if s.job != "" {
		s.db = os.Getenv("CLUSTER_DB")
		err = work(s)
	} else {
		err = demonstrate(s)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func demonstrate(s settings) error {
	if s.db == "" {
		dir, err := os.MkdirTemp("", "sqllock")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		s.db = "sqlite:" + filepath.Join(dir, "locks.db")
	}
	s.job = "cluster-example-" + rand.Text()[:8]
	if s.ui {
		return serve(s)
	}
	ctx, cancel := context.WithTimeout(context.Background(), 18*time.Second)
	defer cancel()
	return supervise(ctx, s, killOne)
}
