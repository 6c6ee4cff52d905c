package zkdriver_test

import (
	"context"
	"log"
	"time"

	"github.com/sqllock/sqllock/contrib/zkdriver"
	"github.com/sqllock/sqllock/lock"
)

func ExampleNew() {
	locker, err := lock.New(zkdriver.New([]string{"localhost:2181"}), lock.WithTTL(10*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())
}
