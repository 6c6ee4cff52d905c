package chaos

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/scheduler"
)

// A history is what the workers said, and what the database holds.
type history struct {
	events     []event
	cutoff     int64 // the tables were read after this
	registers  map[string]int64
	increments []increment
	effects    map[[2]string][]string // ids by workload and key
	records    map[string][]scheduler.Record
	// forgotten is when a lagging standby was promoted. What was sent before
	// then may be gone, and a lock granted before then may be granted again.
	forgotten int64
}

type increment struct {
	id, name    string
	seen, token int64
}

// load reads one snapshot, but for the jobs' records, which come first.
func (h *history) load(ctx context.Context, c *cell) error {
	h.registers, h.increments = map[string]int64{}, nil
	h.effects, h.records = map[[2]string][]string{}, map[string][]scheduler.Record{}
	locker, _ := lock.New(memory.New())
	defer locker.Close(ctx)
	s, err := scheduler.New(c.admin.Handle, locker)
	for _, job := range append([]string{"tenant"}, scheduled...) {
		if err == nil {
			h.records[job], err = s.History(ctx, scheduler.Query{Job: job, Limit: 1 << 30})
		}
	}
	if err != nil {
		return err
	}
	rows, err := c.admin.QueryContext(ctx, `
		SELECT 'register', '', name, value, 0 FROM registers
		UNION ALL SELECT 'increment', id, name, seen, token FROM increments
		UNION ALL SELECT workload, id, name, 0, 0 FROM effects`)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var table string
		var i increment
		if err := rows.Scan(&table, &i.id, &i.name, &i.seen, &i.token); err != nil {
			return err
		}
		switch table {
		case "register":
			h.registers[i.name] = i.seen
		case "increment":
			h.increments = append(h.increments, i)
		default:
			h.effects[[2]string{table, i.name}] = append(h.effects[[2]string{table, i.name}], i.id)
		}
	}
	return rows.Err()
}

// violations returns what is wrong, each starting with the name of its kind.
func (h *history) violations(label string) []string {
	return slices.Concat(h.linearizable(label), h.noLostUpdate(), h.tokensRise(), h.exclusion(), h.leasesKept(), h.effectsOnce(), h.ticksAccounted(), h.oneRunAtATime())
}

func (h *history) returns(workloads ...string) (all []event) {
	for _, e := range h.events {
		if e.Type == "return" && (workloads == nil || slices.Contains(workloads, e.Workload)) {
			all = append(all, e)
		}
	}
	return all
}

type access struct {
	name  string
	write bool
}

// counter is the specification: every operation sees the number of writes before it.
var counter = porcupine.Model{
	Partition: func(all []porcupine.Operation) [][]porcupine.Operation {
		byName := map[string][]porcupine.Operation{}
		for _, op := range all {
			byName[op.Input.(access).name] = append(byName[op.Input.(access).name], op)
		}
		return slices.Collect(maps.Values(byName))
	},
	Init: func() any { return int64(0) },
	Step: func(state, input, seen any) (bool, any) {
		if input.(access).write {
			return state == seen, state.(int64) + 1
		}
		return state == seen, state
	},
	DescribeOperation: func(input, seen any) string { return fmt.Sprintf("%+v saw %d", input, seen) },
}

// linearizable takes writes from the database, since a worker may not have heard
// that one committed. Such a write is open until the end.
func (h *history) linearizable(label string) []string {
	called, returned := map[string]int64{}, map[string]int64{}
	var ops []porcupine.Operation
	for _, e := range h.events {
		called[e.ID] = e.Call
		if !e.Acked || e.Read == nil {
			continue
		}
		returned[e.ID] = e.Return
		if !e.Write && e.Call > h.forgotten && e.Return < h.cutoff {
			ops = append(ops, porcupine.Operation{Input: access{e.Keys[0], false}, Output: e.Read[e.Keys[0]], Call: e.Call, Return: e.Return})
		}
	}
	for _, i := range h.increments {
		ops = append(ops, porcupine.Operation{Input: access{i.name, true}, Output: i.seen, Call: called[i.id], Return: cmp.Or(returned[i.id], now())})
	}
	result, info := porcupine.CheckOperationsVerbose(counter, ops, time.Minute)
	if result == porcupine.Ok {
		return nil
	}
	picture, err := os.CreateTemp("", "sqllock-"+strings.ReplaceAll(label, "/", "-")+"-*.html")
	if err == nil {
		defer picture.Close()
		err = porcupine.Visualize(counter, info, picture)
	}
	if err != nil {
		return []string{fmt.Sprintf("not linearizable (%s), and no picture: %v", result, err)}
	}
	return []string{fmt.Sprintf("not linearizable (%s): see %s", result, picture.Name())}
}

func (h *history) noLostUpdate() (wrong []string) {
	committed, counts := map[string]bool{}, map[string]int64{}
	for _, i := range h.increments {
		committed[i.id] = true
		counts[i.name]++
	}
	for name, value := range h.registers {
		if value != counts[name] {
			wrong = append(wrong, fmt.Sprintf("lost update: %s is %d after %d increments", name, value, counts[name]))
		}
	}
	for _, e := range h.returns() {
		if e.Acked && e.Write && !committed[e.ID] && e.Sent > h.forgotten && e.Return < h.cutoff {
			wrong = append(wrong, fmt.Sprintf("lost update: acknowledged but gone: %+v", e))
		}
	}
	return wrong
}

func (h *history) tokensRise() (wrong []string) {
	last := map[string]int64{}
	for _, i := range slices.SortedFunc(slices.Values(h.increments), func(a, b increment) int { return cmp.Compare(a.seen, b.seen) }) {
		if i.token == 0 { // a txlock has none
			continue
		}
		if i.token <= last[i.name] && h.forgotten == 0 {
			wrong = append(wrong, fmt.Sprintf("token: %+v follows %d", i, last[i.name]))
		}
		last[i.name] = i.token
	}
	return wrong
}

// exclusion looks at the holds that ended without ErrLost. A handler's lock reports
// no end, nor does a txlock beside another strategy. Those are judged by their updates alone.
func (h *history) exclusion() (wrong []string) {
	inside := map[string][]event{}
	for _, e := range slices.SortedFunc(slices.Values(h.returns()), func(a, b event) int { return cmp.Compare(a.From, b.From) }) {
		if e.Err != "" || e.To == 0 || e.From <= h.forgotten {
			continue
		}
		for _, key := range e.Keys {
			all := append(slices.DeleteFunc(inside[key], func(other event) bool { return other.To < e.From }), e)
			writer := slices.ContainsFunc(all, func(other event) bool { return other.Write })
			if inside[key] = all; len(all) > 1 && writer || len(all) > permits && e.Workload == "permits" {
				wrong = append(wrong, fmt.Sprintf("two holders: %+v", all))
			}
		}
	}
	return wrong
}

func (h *history) leasesKept() (wrong []string) {
	for _, e := range h.events {
		if e.Type == "starved" {
			wrong = append(wrong, "a saturated pool or a caller that hung up cost a lease: "+e.Err)
		}
	}
	return wrong
}

func (h *history) effectsOnce() (wrong []string) {
	effects := maps.Clone(h.effects)
	for _, e := range h.events {
		if key := [2]string{e.Workload, strings.Join(e.Keys, "")}; e.Type == "effect" && e.Call > h.forgotten {
			effects[key] = append(effects[key], e.ID)
		}
	}
	for _, i := range h.increments { // fence.Do and txlock.Do may run their function again
		key := [2]string{"increment of " + i.name, i.id}
		effects[key] = append(effects[key], i.id)
	}
	for key, ids := range effects {
		if len(ids) > 1 {
			wrong = append(wrong, fmt.Sprintf("effect twice: %v by %v", key, ids))
		}
		if key[0] == overtook {
			wrong = append(wrong, fmt.Sprintf("out of order: %s ran before %v", key[1], ids))
		}
	}
	for _, e := range h.returns("order", "charge") {
		// A key is in use for a second, and one from before a failover may be replayed after it.
		settled := e.Call > h.forgotten+int64(2*ttl) && e.Return < h.cutoff
		if e.Acked && settled && !slices.Contains(effects[[2]string{e.Workload, e.Keys[0]}], e.Value) {
			wrong = append(wrong, fmt.Sprintf("result without its effect: %+v", e))
		}
	}
	return wrong
}

func (h *history) ticksAccounted() (wrong []string) {
	for job, records := range h.records {
		var next time.Time
		final := map[time.Time]scheduler.Outcome{}
		for _, r := range slices.Backward(records) {
			if final[r.Tick] = r.Outcome; r.Attempt > 1 {
				continue
			}
			// A tenant has no ticks while it is gone, and those before a tick that ran early are yet to come.
			if gapless := job != "tenant" && time.Until(r.Tick) < time.Minute; gapless && !next.IsZero() && !r.Tick.Equal(next) {
				wrong = append(wrong, fmt.Sprintf("tick unaccounted for: %s at %v", job, next))
			}
			next = r.LastTick.Add(time.Second)
		}
		for tick, outcome := range final {
			landed := h.effects[[2]string{job, fmt.Sprint(tick.Unix())}] != nil
			open := outcome == scheduler.Running || outcome == scheduler.Pending
			if job != "job" && !open && landed != (outcome == scheduler.Succeeded) {
				wrong = append(wrong, fmt.Sprintf("record and effect disagree: %s at %v is %s", job, tick, outcome))
			}
		}
	}
	return wrong
}
