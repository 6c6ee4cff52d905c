package orders

import (
	"bufio"
	"context"
	"database/sql"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
)

func openGuard(url string) (*idempotency.Guard, dburl.Database, error) {
	db, err := dburl.Open(url)
	if err != nil {
		return nil, db, err
	}
	g, err := idempotency.New(db.Handle, idempotency.WithTTL(ttl), idempotency.WithWait(patience))
	return g, db, err
}

func awaitLine() { bufio.NewScanner(os.Stdin).Scan() }

// crowdProcess submits one key from many goroutines, once told to.
func crowdProcess(args []string) error {
	g, db, err := openGuard(args[0])
	if err != nil {
		return err
	}
	n, _ := strconv.Atoi(args[1])
	fmt.Println("ready")
	awaitLine()
	var crowd sync.WaitGroup
	for range n {
		crowd.Go(func() {
			result, err := g.DoTx(context.Background(), request, placeOrder(db))
			fmt.Println("got", string(result.Value), err, result.Replayed)
		})
	}
	crowd.Wait()
	return g.Close(context.Background())
}

func TestFiveHundredSubmissionsOfOneKey(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		var crowds []*proc.Process
		for _, n := range []string{"167", "167", "166"} {
			p := proc.Start(t, "crowd", tg.ForQueries().URL(), n)
			p.Expect("ready", patience)
			crowds = append(crowds, p)
		}
		for _, p := range crowds {
			p.Send("go")
		}
		answers := map[string]int{}
		for _, p := range crowds {
			require.NoError(t, p.Wait())
			for _, line := range p.Lines()[1:] {
				answers[line]++
			}
		}
		s.requireOrders(1)
		same := fmt.Sprint("got ", string(s.mustOrder(request).Value), " <nil> ")
		require.Equal(t, map[string]int{same + "false": 1, same + "true": 499}, answers)
	})
}

// stallProcess stops at a step, says so, and goes on when told to.
func stallProcess(args []string) error {
	g, db, err := openGuard(args[0])
	if err != nil {
		return err
	}
	at := func(step string) {
		if step == args[1] {
			fmt.Println("at", step)
			awaitLine()
		}
	}
	if args[1] == "the effect" {
		result, err := g.Do(context.Background(), request, func(context.Context) ([]byte, error) { at("the effect"); return []byte("stale"), nil })
		fmt.Println("got", string(result.Value), err)
		return nil
	}
	_, err = g.DoTx(context.Background(), request, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
		at("the write")
		defer at("the commit")
		return placeOrder(db)(ctx, tx)
	})
	at("the reply")
	fmt.Println("ended with", err)
	return err
}

func stalled(t *testing.T, tg target.Target, step string) *proc.Process {
	p := proc.Start(t, "stall", tg.ForQueries().URL(), step)
	p.Expect("at "+step, patience)
	return p
}

func TestKilledBeforeEachStep(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"the write", "the commit", "the reply"} {
		t.Run(step, func(t *testing.T) {
			target.EachDatabase(t, func(t *testing.T, tg target.Target) {
				s := newShop(t, tg)
				stalled(t, tg, step).Kill()
				result := s.mustOrder(request, idempotency.WithWait(patience))
				require.Equal(t, step == "the reply", result.Replayed)
				s.requireOrders(1)
				require.EqualValues(t, 1, s.client.Int(t, "SELECT count(*) FROM orders WHERE id = ?", string(result.Value)))
			})
		})
	}
}

func TestKilledDuringAnEffect(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		stalled(t, tg, "the effect").Kill()
		s.requireUnknown(request, idempotency.WithWait(patience)) // long before the retention is up
	})
}

func TestFrozenWorkerCannotOverwriteItsSuccessor(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		p := stalled(t, tg, "the effect")
		p.Stop()
		s.requireCharge(request, "fresh", false, idempotency.WithWait(patience), idempotency.RetryUnknown())
		p.Continue()
		p.Send("go")
		require.True(t, strings.HasPrefix(p.Expect("got", patience), "got stale "+idempotency.ErrUnknownOutcome.Error()))
		s.requireCharge(request, "fresh", true)
	})
}
