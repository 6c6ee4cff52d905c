package servers

import (
	"context"
	"fmt"
	"syscall"
)

type postgres struct{}

func (postgres) program() string { return "postgres" }

// SIGKILL would leak shared memory.
func (postgres) quit() syscall.Signal { return syscall.SIGQUIT }

func (postgres) prepare(ctx context.Context, l *Local) (Database, error) {
	admin := Database{Name: "postgres", user: login{"postgres", adminPassword}, params: "sslmode=disable"}
	if l.replica {
		return admin, l.dir.tool(ctx, Postgres, "pg_basebackup", "--pgdata="+l.dir.data(),
			"--dbname="+l.upstream.URL(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	}
	return admin, l.fromTemplate(ctx, func(ctx context.Context) error {
		if err := l.dir.write("password", adminPassword); err != nil {
			return err
		}
		// Under the race detector SCRAM would slow every new connection.
		return l.dir.tool(ctx, Postgres, "initdb", "--pgdata="+l.dir.data(), "--username=postgres",
			"--auth=md5", "--pwfile=password", "--encoding=UTF8", "--locale=C", "--no-sync")
	})
}

func (postgres) args(l *Local) []string {
	args := []string{
		"-D", l.dir.data(),
		"--listen_addresses=127.0.0.1",
		fmt.Sprintf("--port=%d", l.port),
		"--unix_socket_directories=",
		"--max_connections=500",
	}
	if l.private {
		args = append(args,
			"--shared_buffers=32MB",
			"--dynamic_shared_memory_type=mmap", // in the data folder, so a kill leaks none
			"--wal_keep_size=512MB",             // for a lagging standby
			"--wal_retrieve_retry_interval=100ms")
	}
	return args
}

func (postgres) thrift() []string { return []string{"--wal_init_zero=off", "--full_page_writes=off"} }
