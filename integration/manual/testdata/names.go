// Package names declares what the manual's snippets use without declaring it.
// It is type-checked with them, and never run.
package names

import (
	"context"
	"database/sql"
	"net/http"
	_ "os/signal"
	_ "syscall"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/prometheus/client_golang/prometheus"
	_ "github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"
	robfigcron "github.com/robfig/cron/v3"
	_ "go.opentelemetry.io/otel"
	"gorm.io/gorm"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
	_ "github.com/sqllock/sqllock/ratelimit"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
)

// What an earlier snippet has made.
var (
	ctx    context.Context
	client *sqllock.Client
	pool   *sql.DB
	db     *sqldb.DB
	locker *lock.Locker
	cron   *scheduler.Scheduler
	queue  *tasks.Queue
	tx     *sql.Tx
	once   *idempotency.Guard
	e      *election.Election
)

// The reader's other libraries.
var (
	mux                  *http.ServeMux
	pgxPool              *pgxpool.Pool
	queries              *Queries
	gormDB               *gorm.DB
	robfig               *robfigcron.Cron
	gocronScheduler      gocron.Scheduler
	rdb, one, two, three redis.UniversalClient
)

// Queries is what sqlc generates for pgx.
type Queries struct{}

func (q *Queries) WithTx(pgx.Tx) *Queries             { return q }
func (q *Queries) Debit(context.Context, int64) error { return nil }

// The reader's own code.
var (
	key, userID string
	body        []byte

	export, work, read, write, call, transfer, printJob, relay func(context.Context) error

	debit, settle func(context.Context, *sql.Tx) error
	placeOrder    func(context.Context, *sql.Tx) ([]byte, error)
	report        func(context.Context, time.Time) error

	nightlyReport, sendReport func(context.Context, scheduler.Run) error

	authorize                   func(*http.Request) dashboard.Access
	userOf                      func(*http.Request) string
	orderHandler, chargeHandler http.Handler
	gatewayIsDown               func() bool
	findReceipt                 func(context.Context, string) ([]byte, bool, error)

	oldLocker, newLocker *lock.Locker
)

// Order is a GORM model.
type Order struct{ UserID string }
