package servers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"syscall"
)

type pgbouncer struct{}

// pgbouncerINI passes on any database, and looks any user up in Postgres.
const pgbouncerINI = `[databases]
* = host=%s port=%s

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
pool_mode = transaction
default_pool_size = 50
max_client_conn = 1000
auth_type = md5
auth_file = users
auth_user = %[4]s
admin_users = %[4]s
ignore_startup_parameters = extra_float_digits
server_tls_sslmode = prefer
server_login_retry = 0.2
server_idle_timeout = 60
autodb_idle_timeout = 60
log_connections = 0
log_disconnections = 0
`

func (pgbouncer) program() string { return "pgbouncer" }

func (pgbouncer) quit() syscall.Signal { return syscall.SIGKILL }

func (pgbouncer) args(*Local) []string { return []string{"pgbouncer.ini"} }

func (pgbouncer) prepare(_ context.Context, l *Local) (Database, error) {
	pg := l.upstream
	host, port, err := net.SplitHostPort(pg.Addr)
	if err != nil {
		return Database{}, err
	}
	quote := func(s string) string { return `"` + strings.ReplaceAll(s, `"`, `""`) + `"` }
	return pg.With("sslmode", "disable"), errors.Join(
		l.dir.write("users", quote(pg.user.name)+" "+quote(pg.user.password)+"\n"),
		l.dir.write("pgbouncer.ini", fmt.Sprintf(pgbouncerINI, host, port, l.port, pg.user.name)))
}

func (pgbouncer) thrift() []string { return nil }
