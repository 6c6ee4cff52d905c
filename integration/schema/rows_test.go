package schema

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/sqllock/sqllock/integration/internal/target"
)

// Values of expire_time.
const (
	expired = 1
	never   = math.MaxInt64
)

var later = time.Now().Add(24 * time.Hour).UnixMicro()

// fill writes a row for each key. A run belongs to the job named before any "/" in its key.
func fill(t *testing.T, c target.Client, table string, expires int64, keys ...string) {
	t.Helper()
	columns, values := "lock_key", ""
	switch table {
	case "locks":
		columns, values = "lock_key, owner, holder, acquire_time", ", 'owner', 'holder', 0"
	case "fences":
		if c.Dialect.String() == "mysql" {
			columns, values = "lock_key, owner, session_id", ", 'owner', 0"
		}
	case "jobs":
		columns, values = "job_key, spec, last_tick, paused, version", ", '', 0, 0, 0"
	case "schedulers":
		columns, values = "scheduler_key, schedules, version", ", '', 0"
	case "tasks":
		columns, values = "task_key, queue, state, due_time, holder, claim, attempt, memo, size", ", '', 'dead', 0, '', 0, 0, '', 0"
	case "runs":
		columns = "run_key, job_key, tick, last_tick, on_demand, attempt, crashes, transactional, lock_name, owner, instance, " +
			"start_time, end_time, outcome, error_text"
		values = ", ?, 0, 0, 0, 0, 0, 0, '', '', '', 0, 0, '', ''"
	}
	var rows []string
	var args []any
	for _, key := range keys {
		rows, args = append(rows, fmt.Sprintf("(?%s, %d)", values, expires)), append(args, []byte(key))
		if job, _, _ := strings.Cut(key, "/"); table == "runs" {
			args = append(args, []byte(job))
		}
	}
	c.MustExec(t, "INSERT INTO sqllock_"+table+" ("+columns+", expire_time) VALUES "+strings.Join(rows, ", "), args...)
}

func count(t *testing.T, c target.Client, table string) int64 {
	t.Helper()
	return c.Int(t, "SELECT count(*) FROM sqllock_"+table)
}
