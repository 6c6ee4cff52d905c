package main

import (
	"context"
	"net"
	"time"

	"github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/wait"

	"github.com/sqllock/sqllock/integration/internal/servers"
)

const password = "sqllock"

func dockerAnswers(ctx context.Context) bool {
	// testcontainers panics when it finds no engine.
	defer func() { _ = recover() }()
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return false
	}
	defer provider.Close()
	return provider.Health(ctx) == nil
}

// image is how to run one kind of server in a container.
type image struct {
	name string
	port string
	env  map[string]string
	args []string
}

func imageFor(kind servers.Kind, pg server) image {
	switch kind {
	case servers.Postgres:
		return image{"postgres:" + kind.Release(), "5432/tcp",
			map[string]string{"POSTGRES_PASSWORD": password}, []string{"-c", "max_connections=500"}}
	case servers.MySQL:
		return image{"mysql:" + kind.Release(), "3306/tcp",
			map[string]string{"MYSQL_ROOT_PASSWORD": password}, []string{"--max-connections=500"}}
	case servers.MariaDB:
		return image{"mariadb:10.11", "3306/tcp",
			map[string]string{"MARIADB_ROOT_PASSWORD": password}, []string{"--max-connections=500"}}
	default:
		return image{"edoburu/pgbouncer:v1.24.1-p1", "5432/tcp", map[string]string{
			"DB_HOST":           pg.containerIP,
			"DB_USER":           "postgres",
			"DB_PASSWORD":       password,
			"ADMIN_USERS":       "postgres",
			"AUTH_TYPE":         "scram-sha-256",
			"POOL_MODE":         "transaction",
			"DEFAULT_POOL_SIZE": "50",
			"MAX_CLIENT_CONN":   "1000",
			// As on the local PgBouncer, whose version predates the feature.
			"MAX_PREPARED_STATEMENTS": "0",
		}, nil}
	}
}

func (f *fleet) startContainer(ctx context.Context, kind servers.Kind, pg server) (server, error) {
	url := "mysql://root:" + password + "@localhost/"
	if kind.IsPostgres() {
		url = "postgres://postgres:" + password + "@localhost/postgres?sslmode=disable"
	}
	admin, err := servers.Parse(kind, url)
	if err != nil {
		return server{}, err
	}
	img := imageFor(kind, pg)
	ready := wait.ForSQL(img.port, admin.Driver(), func(host string, port network.Port) string {
		return admin.Via(net.JoinHostPort(host, port.Port())).DSN()
	})
	container, err := testcontainers.Run(ctx, img.name,
		testcontainers.WithExposedPorts(img.port),
		testcontainers.WithEnv(img.env),
		testcontainers.WithCmdArgs(img.args...),
		testcontainers.WithWaitStrategyAndDeadline(startTimeout, ready.WithStartupTimeout(3*time.Minute)))
	f.onClose(func() error { return testcontainers.TerminateContainer(container) })
	if err != nil {
		return server{}, err
	}
	addr, err := container.PortEndpoint(ctx, img.port, "")
	if err != nil {
		return server{}, err
	}
	ip, err := container.ContainerIP(ctx)
	return server{admin: admin.Via(addr), origin: "container " + img.name, containerIP: ip}, err
}
