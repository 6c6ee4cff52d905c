package servers

import (
	"context"
	"fmt"
	"os"
	"syscall"
)

// innodb is what MySQL and MariaDB have in common.
type innodb struct{}

func (innodb) quit() syscall.Signal { return syscall.SIGKILL }

// setup is run once, at initialisation.
const setup = `CREATE USER admin IDENTIFIED BY '` + adminPassword + `';
GRANT ALL ON *.* TO admin WITH GRANT OPTION;
`

func (innodb) admin() Database { return Database{user: login{"admin", adminPassword}} }

func (innodb) args(l *Local) []string {
	args := []string{
		"--no-defaults",
		"--datadir=" + l.dir.data(),
		"--socket=socket", // relative, as a socket's path must be short
		"--pid-file=pid",
		"--bind-address=127.0.0.1",
		fmt.Sprintf("--port=%d", l.port),
		fmt.Sprintf("--server-id=%d", l.port),
		"--skip-name-resolve",
		"--max-connections=500",
		"--max-connect-errors=1000000", // faults must not get the host blocked
	}
	if l.private {
		args = append(args, "--log-bin=binlog", "--relay-log=relay", "--innodb-buffer-pool-size=32M")
	}
	if l.replica {
		args = append(args, "--read-only")
	}
	return args
}

type mysql struct{ innodb }

const mysqlSmallRedo = "--innodb-redo-log-capacity=16M"

func (mysql) program() string { return "mysqld" }

func (m mysql) prepare(ctx context.Context, l *Local) (Database, error) {
	return m.admin(), l.fromTemplate(ctx, func(ctx context.Context) error {
		if err := l.dir.write("setup.sql", setup); err != nil {
			return err
		}
		err := l.dir.tool(ctx, MySQL, "mysqld", "--no-defaults", "--initialize", "--datadir="+l.dir.data(),
			"--init-file="+l.dir.path("setup.sql"), mysqlSmallRedo)
		if err != nil {
			return err
		}
		// It holds the server's UUID, which a replica must not share.
		return os.Remove(l.dir.path("data/auto.cnf"))
	})
}

func (m mysql) args(l *Local) []string {
	args := append(m.innodb.args(l), "--loose-mysqlx=OFF", "--performance-schema=OFF")
	if l.private {
		args = append(args, mysqlSmallRedo, "--gtid-mode=ON", "--enforce-gtid-consistency=ON")
	}
	return args
}

type mariadb struct{ innodb }

const mariadbSmallRedo = "--innodb-log-file-size=16M"

func (mariadb) program() string { return "mariadbd" }

func (m mariadb) prepare(ctx context.Context, l *Local) (Database, error) {
	return m.admin(), l.fromTemplate(ctx, func(ctx context.Context) error {
		// Initialisation runs without the grant tables until they are flushed.
		if err := l.dir.write("setup.sql", "FLUSH PRIVILEGES;\n"+setup); err != nil {
			return err
		}
		return l.dir.tool(ctx, MariaDB, "mariadb-install-db", "--no-defaults", "--datadir="+l.dir.data(),
			"--extra-file="+l.dir.path("setup.sql"), "--skip-test-db", "--skip-name-resolve", mariadbSmallRedo)
	})
}

func (m mariadb) args(l *Local) []string {
	args := m.innodb.args(l)
	if l.private {
		args = append(args, mariadbSmallRedo)
	}
	return args
}

func (innodb) thrift() []string {
	return []string{"--innodb-file-per-table=OFF", "--innodb-doublewrite=OFF", "--innodb-sync-spin-loops=0", "--innodb-flush-method=nosync"}
}

func (m mysql) thrift() []string {
	return append(m.innodb.thrift(), "--innodb-log-writer-threads=OFF", "--innodb-log-spin-cpu-pct-hwm=0")
}
