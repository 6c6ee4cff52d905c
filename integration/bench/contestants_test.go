package bench

import (
	"context"
	"errors"
	"io"
	"log"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/go-zookeeper/zk"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/contrib/redisdriver"
	"github.com/sqllock/sqllock/contrib/zkdriver"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

const (
	poolSize = 16
	ttl      = 30 * time.Second
	// pollEvery is how often a contestant without wake-ups tries again.
	pollEvery = 10 * time.Millisecond
)

var ctx = context.Background()

// A client is one process's way to take locks. Without wait it may report lock.ErrBusy.
type client func(key string, wait bool) (release func() error, err error)

// A contestant opens clients that exclude each other, until the benchmark's cleanup.
type contestant struct {
	name string
	open func(*testing.B) client
}

func connect(b *testing.B, tg target.Target, opts ...sqldb.Option) target.Client {
	c := tg.Connect(b, opts...)
	c.SetMaxOpenConns(poolSize)
	c.SetMaxIdleConns(poolSize)
	return c
}

func ours(tg target.Target, opts ...sqldb.Option) contestant {
	return contestant{tg.String(), func(b *testing.B) client { return through(connect(b, tg, opts...).Locker(b), nil) }}
}

func through(l *lock.Locker, then func(*lock.Lease) error) client {
	return func(key string, wait bool) (func() error, error) {
		acquire := l.TryAcquire
		if wait {
			acquire = l.Acquire
		}
		lease, err := acquire(ctx, key)
		if err == nil && then != nil {
			err = then(lease)
		}
		return func() error { return lease.Release(ctx) }, err
	}
}

func onRedis(addr string) contestant {
	return contestant{"contrib/redis", func(b *testing.B) client {
		return through(target.Client{Driver: redisdriver.New(redisClient(b, addr))}.Locker(b), nil)
	}}
}

func onZooKeeper(addr string) contestant {
	return contestant{"contrib/zookeeper", func(b *testing.B) client {
		return through(target.Client{Driver: zkdriver.New([]string{addr})}.Locker(b), nil)
	}}
}

// fenced adds a token and an empty guarded transaction to each cycle.
func fenced(tg target.Target) contestant {
	return contestant{tg.String() + " fenced", func(b *testing.B) client {
		c := connect(b, tg)
		return through(c.Locker(b), func(lease *lock.Lease) error {
			if _, err := lease.Token(ctx); err != nil {
				return err
			}
			tx, err := c.Begin()
			if err != nil {
				return err
			}
			return errors.Join(fence.Guard(lease.Context(), c.Handle, tx), tx.Commit())
		})
	}}
}

// polling makes a client of a try.
func polling(try func(key string) (release func() error, err error)) client {
	return func(key string, wait bool) (func() error, error) {
		for ; ; time.Sleep(pollEvery) {
			if release, err := try(key); !wait || !errors.Is(err, lock.ErrBusy) {
				return release, err
			}
		}
	}
}

func redisClient(b *testing.B, addr string) *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: addr, PoolSize: poolSize})
	b.Cleanup(func() { c.Close() })
	return c
}

func withRedsync(addr string) contestant {
	return contestant{"redsync", func(b *testing.B) client {
		rs := redsync.New(goredis.NewPool(redisClient(b, addr)))
		return polling(func(key string) (func() error, error) {
			m := rs.NewMutex(key, redsync.WithExpiry(ttl))
			err := m.TryLock()
			if _, taken := errors.AsType[*redsync.ErrTaken](err); taken || errors.Is(err, redsync.ErrFailed) {
				err = lock.ErrBusy
			}
			return func() error { _, err := m.Unlock(); return err }, err
		})
	}}
}

func withRedislock(addr string) contestant {
	return contestant{"redislock", func(b *testing.B) client {
		locks := redislock.New(redisClient(b, addr))
		return polling(func(key string) (func() error, error) {
			l, err := locks.Obtain(ctx, key, ttl, nil)
			if errors.Is(err, redislock.ErrNotObtained) {
				err = lock.ErrBusy
			}
			return func() error { return l.Release(ctx) }, err
		})
	}}
}

// withZooKeeper cannot try, so it runs only where a rival waits.
func withZooKeeper(addr string) contestant {
	return contestant{"go-zookeeper", func(b *testing.B) client {
		conn, _, err := zk.Connect([]string{addr}, ttl, zk.WithLogger(log.New(io.Discard, "", 0)))
		require.NoError(b, err)
		b.Cleanup(conn.Close)
		return func(key string, _ bool) (func() error, error) {
			l := zk.NewLock(conn, "/"+key, zk.WorldACL(zk.PermAll))
			return l.Unlock, l.Lock()
		}
	}}
}
