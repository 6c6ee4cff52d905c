package schema

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/migrations"
)

func init() {
	proc.Register("migrate", func(args []string) error {
		fmt.Println("ready")
		bufio.NewScanner(os.Stdin).Scan()
		db, err := dburl.Open(args[0])
		if err != nil {
			return err
		}
		if err = migrations.Up(context.Background(), db.Handle); err == nil {
			fmt.Println("migrated")
		}
		return err
	})
	proc.Register("churn", func(args []string) error {
		db, err := dburl.Open(args[0])
		for err == nil {
			fmt.Println("down")
			if err = migrations.Down(context.Background(), db.Handle); err == nil {
				fmt.Println("up")
				err = migrations.Up(context.Background(), db.Handle)
			}
		}
		return err
	})
}

func TestEightProcessesAtOnce(t *testing.T) {
	eachEmpty(t, target.Databases(), func(t *testing.T, tg target.Target) {
		var all []*proc.Process
		for range 8 {
			all = append(all, proc.Start(t, "migrate", tg.URL()))
		}
		for _, p := range all {
			p.Expect("ready", patience)
		}
		for _, p := range all {
			p.Send("")
		}
		for _, p := range all {
			p.Expect("migrated", patience)
		}
		requireCurrent(t, tg)
	})
}

func TestUpAfterAKill(t *testing.T) {
	eachEmpty(t, target.Databases(), func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t)
		start := time.Now()
		require.NoError(t, migrations.Up(bounded(t), c.Handle))
		took, whole := min(time.Since(start), 300*time.Millisecond), tables(t, c)

		for _, phase := range []string{"up", "down", "up", "up"} {
			p := proc.Start(t, "churn", tg.URL())
			p.Expect(phase, patience)
			time.Sleep(rand.N(took)) // chooses the point
			p.Kill()
			require.NoError(t, migrations.Up(bounded(t), c.Handle))
			require.Equal(t, whole, tables(t, c))
		}
		requireCurrent(t, tg)
	})
}

// MySQL commits each DDL statement by itself, so the version can fall out of
// step with the tables. The client goes away at just that point.
func TestInterruptedAfterAStatement(t *testing.T) {
	eachEmpty(t, target.Databases(servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		behind, network := tg.Proxied(t)
		for _, statement := range []string{"CREATE TABLE IF NOT EXISTS sqllock_fences", "DROP TABLE IF EXISTS sqllock_schedulers"} {
			step := migrations.Up
			if statement[0] == 'D' {
				step = migrations.Down
			}
			victim := behind.Connect(t)
			lost := network.LoseReply([]byte(statement))
			ctx, cancel := context.WithCancel(bounded(t))
			go func() {
				select {
				case <-lost:
				case <-ctx.Done():
				}
				cancel()
			}()
			require.Error(t, step(ctx, victim.Handle))
			require.NoError(t, migrations.Up(bounded(t), c.Handle))
			requireCurrent(t, tg)
		}
	})
}
