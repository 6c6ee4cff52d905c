package chaos

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/tasks"
)

const (
	ttl           = 2 * time.Second
	poolSize      = 24
	smallPoolSize = 4
)

// The points at which a worker can be told to meet a fault.
const (
	waiting  = "waiting"
	holding  = "holding"
	guarded  = "guarded"   // between a guarded transaction's read and its write
	inJob    = "in-job"    // the transaction of a job, a task, an order or a handler
	inTxlock = "in-txlock" // between the txlock workload's read and its write
	nowhere  = "nowhere"   // never armed
)

// A spec tells a worker process what to do.
type spec struct {
	URL, Strategy string
	Drivers       []string // for the members in turn, in place of the target's strategy
	Workloads     []string
	PoolSize      int           // of a small pool, if not smallPoolSize
	Hold, Rest    time.Duration // the longest time under a lock, and between operations
	Seed          uint64
	Unguarded     bool
	// Hasty workers make calls that fail under contention: TryLock, and a lock after
	// a read. Only one member is, so that progress does not depend on luck.
	Hasty     bool
	SmallPool bool
	FullPool  bool // the application's own transactions keep it full
}

// An event is a line of a worker's output.
type event struct {
	Type      string // "at", "call", "return", "effect", "run", "lost" or "starved"
	Workload  string
	ID        string           `json:",omitempty"`
	Keys      []string         `json:",omitempty"`
	Write     bool             `json:",omitempty"`
	Call      int64            `json:",omitempty"`
	From, To  int64            `json:",omitempty"` // granted at From; a lease was held until To, if To is set and Err is not
	Sent      int64            `json:",omitempty"` // before the commit was sent
	Return    int64            `json:",omitempty"`
	Read      map[string]int64 `json:",omitempty"`
	Acked     bool             `json:",omitempty"`
	Impatient bool             `json:",omitempty"` // its caller meant to hang up
	Value     string           `json:",omitempty"`
	Err       string           `json:",omitempty"`
}

// now is a monotonic clock that all the processes share.
func now() int64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t)
	return t.Nano()
}

func emit(e event) {
	line, _ := json.Marshal(e)
	fmt.Println(string(line))
}

type worker struct {
	spec
	db       dburl.Database
	locker   *lock.Locker
	requests *idempotency.Guard
	queue    *tasks.Queue
	pulse    pulse
	// running has a lock for each workload, which its operations share.
	running map[string]*sync.RWMutex

	mu            sync.Mutex
	random        *rand.Rand
	point, action string
	woken         map[string]chan struct{} // by workload
}

// workerProcess runs until it is killed. Its input lines are "POINT ACTION", where
// the action is stop, kill or tell; "suspend", "resume" or "wake", and some workloads;
// and "exhaust" or "hang-up", which last until "heal".
func workerProcess(args []string) (err error) {
	w := &worker{woken: map[string]chan struct{}{}, running: map[string]*sync.RWMutex{}}
	if err := json.Unmarshal([]byte(args[0]), &w.spec); err != nil {
		return err
	}
	w.random = rand.New(rand.NewPCG(w.Seed, 0))
	if w.db, err = dburl.Open(w.URL); err != nil {
		return err
	}
	size := poolSize
	if w.SmallPool {
		size = cmp.Or(w.PoolSize, smallPoolSize)
	}
	w.db.SetMaxOpenConns(size)
	w.db.SetMaxIdleConns(size)
	d, err := openDriver(w.db, w.Strategy)
	if err != nil {
		return err
	}
	if w.locker, err = lock.New(d, lock.WithTTL(ttl), lock.WithHook(reportLoss)); err != nil {
		return err
	}
	if w.requests, err = idempotency.New(w.db.Handle, idempotency.WithTTL(ttl)); err != nil {
		return err
	}
	if err := w.startQueue(); err != nil {
		return err
	}
	if w.FullPool {
		w.fillPool()
	}
	for _, name := range w.Workloads {
		if err := w.start(name); err != nil {
			return err
		}
	}

	heal := func() {}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		switch first, action, _ := strings.Cut(lines.Text(), " "); first {
		case "exhaust":
			heal = w.withSentinel(w.exhaust)
		case "hang-up":
			heal = w.withSentinel(w.hangUpOften)
		case "suspend":
			for name := range strings.FieldsSeq(action) {
				w.running[name].Lock()
			}
			emit(event{Type: "at"})
		case "resume":
			for name := range strings.FieldsSeq(action) {
				w.running[name].Unlock()
			}
		case "wake":
			w.wake(strings.Fields(action))
		case "heal":
			heal()
		default:
			w.mu.Lock()
			w.point, w.action = first, action
			w.mu.Unlock()
		}
	}
	return nil
}

func reportLoss(e lock.Event) {
	if e.Kind == lock.Lost {
		emit(event{Type: "lost", Keys: e.Keys, Call: now(), Err: fmt.Sprint(e.Err)})
	}
}

// withSentinel starts a load that lasts until heal, and keeps a lease throughout,
// which must survive.
func (w *worker) withSentinel(start func(context.Context)) (heal func()) {
	ctx, cancel := context.WithCancel(context.Background())
	lease, err := w.locker.Acquire(ctx, fmt.Sprint("sentinel ", os.Getpid()))
	start(ctx)
	return func() {
		if cancel(); err == nil {
			err = lease.Release(context.Background())
		}
		if err != nil {
			emit(event{Type: "starved", Err: err.Error()})
		}
	}
}

func (w *worker) exhaust(ctx context.Context) {
	for range 2 * poolSize {
		go func() {
			if conn, err := w.db.Conn(ctx); err == nil {
				<-ctx.Done()
				conn.Close()
			}
		}()
	}
}

func (w *worker) reach(point string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.point != point {
		return
	}
	w.point = ""
	emit(event{Type: "at"})
	if signal, ok := map[string]syscall.Signal{"stop": syscall.SIGSTOP, "kill": syscall.SIGKILL}[w.action]; ok {
		_ = syscall.Kill(os.Getpid(), signal)
		time.Sleep(10 * time.Millisecond) // another thread may be the one to take the signal
	}
}

func (w *worker) intN(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

func (w *worker) pause(limit time.Duration) { time.Sleep(time.Duration(w.intN(int(limit) + 1))) }

// rest keeps the load light between faults. The harness ends it for all the
// workers at once when it wants contention, or progress.
func (w *worker) rest(woken <-chan struct{}) {
	select {
	case <-woken:
	case <-time.After(time.Duration(w.intN(int(w.Rest) + 1))):
	}
}

func (w *worker) alarm(workload string) <-chan struct{} {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.woken[workload] == nil {
		w.woken[workload] = make(chan struct{})
	}
	return w.woken[workload]
}

func (w *worker) wake(workloads []string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range workloads {
		if woken := w.woken[name]; woken != nil {
			close(woken)
			delete(w.woken, name)
		}
	}
}
