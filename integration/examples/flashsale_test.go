package examples

import (
	"bufio"
	"bytes"
	"net/http"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/child"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
)

// serve starts an instance and returns its URL.
func serve(t *testing.T, binary string, args ...string) (*child.Process, string) {
	cmd := exec.Command(binary, append(args, "-listen", "127.0.0.1:0")...)
	cmd.Stderr = t.Output()
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	p, err := child.Start(cmd, syscall.SIGKILL)
	require.NoError(t, err)
	t.Cleanup(p.KillTree)
	line, err := bufio.NewReader(stdout).ReadString('\n')
	require.NoError(t, err)
	return p, strings.TrimSpace(strings.TrimPrefix(line, "listening on"))
}

// The databases take turns, as each sale keeps the machine busy.
func TestFlashSaleSurvivesAKill(t *testing.T) {
	flashsale := child.Program(t, "./examples/flashsale")
	for _, pair := range target.Databases(servers.Postgres, servers.MySQL, target.SQLite) {
		t.Run(string(pair.Kind), func(t *testing.T) {
			tg, buyers := target.Empty(t, pair), "2000"
			if pair.Kind == servers.Postgres { // the example's full crowd, most of whom find it sold out
				buyers = "10000"
			}
			victim, first := serve(t, flashsale, "-db", tg.URL(), "-items", "1000")
			_, second := serve(t, flashsale, "-db", tg.URL())
			_, third := serve(t, flashsale, "-db", tg.URL())

			var out bytes.Buffer
			load := exec.CommandContext(t.Context(), flashsale, "-load", "-db", tg.URL(), "-buyers", buyers, "-targets", first+","+second+","+third)
			load.Stdout, load.Stderr = &out, &out
			require.NoError(t, load.Start())
			c := tg.Connect(t)
			const count = "SELECT count(*) FROM flashsale_orders"
			for deadline := time.Now().Add(time.Minute); c.Int(t, count) < 100; time.Sleep(5 * time.Millisecond) {
				require.True(t, time.Now().Before(deadline))
			}
			victim.Signal(syscall.SIGKILL)
			require.Less(t, c.Int(t, count), int64(1000), "the sale was over before the kill")

			require.NoError(t, load.Wait(), "%s", &out)
			t.Log(&out)
			require.EqualValues(t, 1000, c.Int(t, count))
			require.EqualValues(t, 1000, c.Int(t, "SELECT count(DISTINCT user_id) FROM flashsale_orders"))
			require.EqualValues(t, 1000*1001/2, c.Int(t, "SELECT sum(invoice) FROM flashsale_orders"))
		})
	}
}

func TestFlashSaleRules(t *testing.T) {
	flashsale := child.Program(t, "./examples/flashsale")
	fresh := func() string { return target.Empty(t, target.Pair{Kind: target.SQLite}).URL() }

	_, url := serve(t, flashsale, "-db", fresh(), "-opens-in", "1h")
	require.Equal(t, http.StatusForbidden, order(t, url, "1", "a"))
	_, url = serve(t, flashsale, "-db", fresh(), "-opens-in", "-2h")
	require.Equal(t, http.StatusForbidden, order(t, url, "1", "a"))

	_, url = serve(t, flashsale, "-db", fresh(), "-items", "2")
	require.Equal(t, []int{202, 403, 202, 410, 202}, []int{order(t, url, "1", "a"), order(t, url, "1", "b"), order(t, url, "2", "a"), order(t, url, "3", "a"), order(t, url, "1", "a")})

	await.Until(t, "an eager buyer is turned away", func() bool { return order(t, url, "2", "a") == http.StatusTooManyRequests })
	require.Equal(t, http.StatusGone, order(t, url, "4", "a"), "each buyer has a limit of their own")

	out, err := exec.Command(flashsale, "-load", "-buyers", "50", "-items", "10").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "audit passed")
}

// The last item's segment is locked by a buyer who then backs out.
func TestFlashSaleWaitsForALockedSegment(t *testing.T) {
	flashsale := child.Program(t, "./examples/flashsale")
	tg := target.Empty(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres})
	_, url := serve(t, flashsale, "-db", tg.URL(), "-items", "1")
	c := tg.Connect(t)
	tx, err := c.Begin()
	require.NoError(t, err)
	defer tx.Rollback()
	_, err = tx.Exec("UPDATE flashsale_stock SET remaining = 0 WHERE remaining > 0")
	require.NoError(t, err)

	status := make(chan int, 1)
	go func() { status <- order(t, url, "1", "a") }()
	for c.Int(t, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'") == 0 {
		require.Empty(t, status, "it answered without waiting")
		time.Sleep(5 * time.Millisecond)
	}
	require.NoError(t, tx.Rollback())
	require.Equal(t, http.StatusAccepted, <-status)
}

func order(t *testing.T, url, user, key string) (status int) {
	req, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url+"/orders", nil)
	req.Header = http.Header{"X-User": {user}, "Idempotency-Key": {key}}
	if resp, err := http.DefaultClient.Do(req); assert.NoError(t, err) {
		resp.Body.Close()
		status = resp.StatusCode
	}
	return status
}
