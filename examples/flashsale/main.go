// Command flashsale is an HTTP service that sells a limited stock, one item to a
// user, on SQL alone. Run any number of instances on one database.
//
//	flashsale -db URL -listen :8080            serve
//	flashsale -load                            serve on a temporary SQLite file, and send a crowd
//	flashsale -load -db URL -targets URL,URL   send a crowd to running instances
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

type settings struct {
	db, listen, targets string
	load                bool
	items, buyers       int
	opensIn, lasts      time.Duration
}

func main() {
	var s settings
	flag.StringVar(&s.db, "db", "", "postgres://, mysql:// or sqlite:PATH")
	flag.StringVar(&s.listen, "listen", "127.0.0.1:8080", "address to serve on")
	flag.IntVar(&s.items, "items", 1000, "stock, set by the first instance")
	flag.DurationVar(&s.opensIn, "opens-in", 0, "when the sale opens, set by the first instance")
	flag.DurationVar(&s.lasts, "lasts", time.Hour, "how long the sale lasts, set by the first instance")
	flag.BoolVar(&s.load, "load", false, "send a crowd, then print throughput, latency and the audit")
	flag.IntVar(&s.buyers, "buyers", 10_000, "with -load: buyers, each of whom submits twice")
	flag.StringVar(&s.targets, "targets", "", "with -load: running instances, separated by commas")
	flag.Parse()
	if err := run(s); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(s settings) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if s.items < 1 || s.buyers < 1 {
		return errors.New("-items and -buyers must be positive")
	}
	alone := s.load && s.targets == ""
	if alone {
		s.listen = "127.0.0.1:0"
	}
	if alone && s.db == "" {
		dir, err := os.MkdirTemp("", "flashsale")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		s.db = "sqlite:" + filepath.Join(dir, "sale.db")
	}
	db, err := open(s.db)
	if err != nil {
		return err
	}
	defer db.Close()
	if s.load && !alone {
		return load(ctx, db, strings.Split(s.targets, ","), s.buyers)
	}

	shop, err := newShop(ctx, db, s)
	if err != nil {
		return err
	}
	defer shop.close()
	listener, err := net.Listen("tcp", s.listen)
	if err != nil {
		return err
	}
	url := "http://" + listener.Addr().String()
	fmt.Println("listening on", url)
	if !alone {
		return shop.serve(ctx, listener)
	}
	served := make(chan error)
	go func() { served <- shop.serve(ctx, listener) }()
	err = load(ctx, db, []string{url}, s.buyers)
	stop()
	return errors.Join(err, <-served)
}
