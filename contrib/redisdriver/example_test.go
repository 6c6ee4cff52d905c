package redisdriver_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/sqllock/sqllock/contrib/redisdriver"
	"github.com/sqllock/sqllock/lock"
)

func ExampleNew() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()
	locker, err := lock.New(redisdriver.New(client))
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())
}
