// Command sqllock holds locks and runs crontabs across hosts, on a SQL database.
//
// # Run and flock
//
// The flags that flock has keep their long names too. Its -o is accepted and does nothing, as the command
// never inherits the lock. Its -u, -F and file descriptor form are refused with the reason: a lock lasts only
// while sqllock stays to renew it.
//
// If the caller ignores HUP or INT, as under nohup, so does the command. Unlike under flock, an ignored PIPE,
// TERM, QUIT, USR1, USR2 or ALRM is not inherited, because Go's runtime replaces that setting before sqllock
// can read it. Ignore them inside the command instead:
//
//	sqllock run backup -c "trap '' PIPE; exec ./backup.sh"
//
// # How a command is stopped
//
// If the lock is lost, the command and its descendants get TERM, and then KILL before the lease can expire. If
// the lock is already gone, they get KILL at once. On Linux that includes descendants in a process group or
// session of their own, such as timeout in a script or a daemon.
//
// The command's parent is a watchdog process, which knows when the lease expires. If sqllock is frozen, the
// watchdog stops the command by that time, and sqllock exits with 75 when it wakes. If sqllock is killed, the
// watchdog kills the command at once. If the watchdog is killed, sqllock does so, though "sqllock cron" then
// misses a descendant that has started a session of its own. If both are killed together, Linux kills the
// command, and its descendants run on.
//
// If the command exits by itself and leaves processes in the background, they are left alone, and are not
// under the lock. A process that you may not signal, such as one under sudo, cannot be killed. If the whole
// host or container is paused, the watchdog is paused too, so give writes that matter a fencing token.
//
//   - Linux: Descendants outside the command's process group are found through /proc. One that hidepid hides
//     is reached only once its parent has died, so it may get KILL without TERM.
//   - macOS: A descendant whose parent has already exited is reached only in the command's own process group.
//     At a terminal the command has no such group.
//   - Windows: A job object takes the watchdog's place. There is no TERM, and a frozen sqllock cannot stop its
//     command. If sqllock is killed just as the command starts, the command can keep running.
//
// # At a terminal and in a container
//
// At a terminal, sqllock and its command are one job of the shell, as under flock. Pipelines, pagers, password
// prompts, Ctrl-C, Ctrl-Z, fg and bg work as usual. A suspended job does not renew its lock: resume it within
// a third of --ttl, or it may lose the lock and be stopped for good. Without a terminal, the command has a
// process group of its own.
//
// As a container's process 1, sqllock reaps orphans and handles TERM, so it needs no init program.
//
// # Run with a schedule
//
// The spec is read as cronie reads the line: in the zone of the CRON_TZ variable, or else in the system's
// zone, from /etc/localtime. TZ plays no part, as cronie passes on a crontab's TZ without scheduling by it. If
// your cron schedules by another zone, start the spec with it, as in "'CRON_TZ=Europe/Berlin 0 2 * * *'".
//
// With a random minute, such as "~" or "10~40", each host's cron picks its own. The tick is the first minute
// of the range, and the first host to start runs it. The five minutes count from the ends of the range. A "~"
// in a list or in another field is refused; "sqllock cron" takes those.
//
// Give the job a name with "--name backup", and it stays one job, with its history, when you edit its key or
// its spec. Lines that must each run need different names. To keep the history of a job that had no name, use
// the one that "sqllock jobs" shows.
//
// Without --name, the job's name is made of the key and a hash of the spec without its CRON_TZ=. So:
//
//   - Lines with the same key and different specs are different jobs. Each runs, and they share one lock.
//   - Of two lines with the same key and the same spec, only one can run. If one host starts both with
//     different commands, the second exits with 64.
//   - Write the spec the same way on every host. To change it, change all hosts between two ticks, or both
//     versions will run.
//
// # Tasks
//
//   - tasks: Counts each kind's waiting, delayed, running and dead tasks, and shows how long the oldest has
//     been due. It counts up to 100,000 in each state, or -n.
//
//   - "tasks list [KIND]": Lists the first 100 tasks in each state, with when each is due, began or died, and
//     its last error. --state picks states. -n and --offset page through the first 10,000.
//
//   - "tasks retry KIND KEY", "discard KIND KEY": Run a dead task again, or delete it. For a task that had no
//     key, use the one that list shows. With --if-time, the task must still have the time that "list --json"
//     showed.
//
//   - "tasks retry KIND --all", "discard KIND --all": The same for every dead task of the kind, or for those
//     that died up to --if-time.
//
//   - "tasks get KIND KEY": Says what became of a key, up to a day after it ended.
//
//   - "tasks pause KIND", "resume KIND": Keep every instance from starting the kind, and undo that.
//
//   - "tasks cancel KIND KEY": Drops what has not started for the key, including retries. It succeeds even if
//     there is nothing to drop.
//
//   - "tasks enqueue KIND [KEY]": Requests a run. Without a key, the request merges with no other.
//
//   - "--payload TEXT", "--payload-file FILE": The payload, of up to 1 MiB. The file "-" is standard input.
//
//   - "--after 90s", "--at 2027-01-01T00:00:00Z": Delay the run.
//
//   - "--debounce 10s --debounce-max 5m", "--throttle 1m", "--once 24h", --ordered: The same as the options in
//     Go. They need a key.
//
// The exit status is 64 for wrong arguments, which include a retry or discard of a task that is not dead. It
// is 69 if the database fails. An enqueue that exits with 69 may have been stored.
//
// # Looking and mending
//
//   - "ls [KEY...]": Lists held leases: key, strategy, mode, holder, time held, expiry and waiters.
//   - ui: Serves the status page on loopback, and prints its address. It is read-only without --write.
//   - "release KEY": Takes the key from its holders. They get ErrLost, and the guard refuses their
//     transactions. Exits with 1 if there are no holders.
//   - jobs: Lists the jobs, with times in each one's zone, and notes any that has no live instance.
//   - "jobs history", pause, resume, run-now: Act on the job that you name. After run-now, a job from "run
//     --schedule" makes the extra run at its next tick.
//   - "jobs rerun JOB TICK": Has one host run a past tick, also of a paused job. TICK is a time such as
//     2027-01-01T00:00:00Z. Exits with 64 if it is no past tick of the job, or its rerun is in progress.
//   - "jobs rerun JOB TICK LAST": The same for each tick from TICK to LAST that is recorded as missed, skipped
//     or paused and has had no attempt, up to 1,000 at a time.
//   - "jobs delete JOB": Deletes a job or a stored schedule. An instance that still adds the job makes it
//     again.
//   - "tasks find TEXT [KIND]": Finds tasks in any state by their key, or by a part of it in any case.
//   - requests: Lists the idempotent requests that are running or whose outcome is unknown.
//   - "requests settle ID FILE", "forget ID": Record that one took effect, with the result for its retries
//     ("-" is standard input), or that it did not.
//   - reap: Deletes expired rows now.
//   - "migrate up", status, print: Apply the schema, show its version, or print its SQL. goose accepts that
//     SQL as it is.
//   - "migrate down": Drops the tables. At a terminal, it asks first.
//   - doctor: Checks the server's version, durability and settings, the schema and your rights, and looks for
//     a replica or a pooler. It lists what an instance could not read or run: as a problem for ten minutes
//     after it was last met, and then as a warning for a day. For each strategy and for txlock, it holds a key
//     and checks that a second session is kept out. Exits with 1 if it finds a problem, or if --strategy is
//     refused.
//
// To act only on what a listing showed, pass a value from its --json. If the thing has changed, nothing is
// done, and the status is 64.
//
//   - release, "requests settle", "requests forget": --if-version, with the listed version.
//   - "jobs run-now", "jobs rerun", "jobs resume", "tasks resume": --if-unchanged-since, with the as_of of jobs,
//     or any time by the database's clock.
//   - "tasks retry", "tasks discard": --if-time, with the listed time.
//
// ls shows a forupdate or advisory holder only once it has held the key for 200 ms. It counts waiters by their
// tickets, so it counts each fair caller, and each process that has waited for 100 ms. A caller that is not
// fair queues in memory behind a holder on its own Locker, and is not counted. A semaphore's first permit is
// the key itself, so its holder shows as exclusive. A txlock shows once it has kept someone waiting, except on
// SQLite.
//
// What release does depends on the holder's strategy:
//
//   - uniquekey: The key is free once the holder has noticed, at its next renewal, or once its lease has run
//     out.
//   - forupdate: The holder's database session is ended. That needs the holder's database user, or the right to
//     end its sessions.
//   - advisory: The same, and it needs --force, because the session may hold other keys.
//   - txlock: The same, so its transaction rolls back. Calls of Do in its own process wait until its function
//     returns. It needs --force too.
//
// On MySQL, release first checks that a forupdate holder's session is still its own, by a named lock that the
// holder takes. A holder without that lock needs --force too.
//
// # Connection strings
//
// The database is given as your application has it:
//
//   - libpq: "postgres://app@db/app?sslmode=verify-full&keepalives=1", or "host=db dbname=app".
//   - Rails: "postgresql://app@db/app?pool=5", "mysql2://app@db/app?encoding=utf8mb4", trilogy://app@db/app.
//   - Django: "postgis://app@db/app?currentSchema=app", "mysql://app@db/app?ssl-ca=/etc/ca.pem".
//   - SQLAlchemy: "postgresql+psycopg2://app@db/app", "mysql+pymysql://app@/app?unix_socket=/run/mysqld.sock".
//   - Prisma: "postgresql://app@db/app?schema=app&connection_limit=1", "mysql://app@db/app?sslaccept=strict".
//   - Doctrine: "pgsql://app@db/app?serverVersion=16&charset=utf8", pdo-mysql://app@db/app.
//   - JDBC: "jdbc:postgresql://db/app?user=app&ssl=true", "jdbc:mysql://db/app?user=app",
//     "jdbc:mariadb://db/app?user=app".
//   - golang-migrate: "pgx5://app@db/app?x-migrations-table=m", mysql://app@tcp(db:3306)/app.
//   - go-sql-driver: "app@tcp(db:3306)/app?parseTime=true".
//   - SQLite: sqlite:PATH, file:PATH, jdbc:sqlite:PATH.
//
// In a URL, percent-encode any of "@ / ? # & %" in a password or a parameter. A MySQL URL names one host.
// Relative paths start at the current folder, and not at Prisma's. No message shows a password or a
// parameter's value.
//
// A SQLite path ends at the first "?". sqlite:///app.db is the absolute path /app.db, although Django and
// SQLAlchemy read it as relative. Only a scheme with a driver, such as "sqlite+pysqlite:", is read in their
// way.
//
// # What happens to a parameter
//
//   - An option of pgx or go-sql-driver: The driver gets it.
//   - Another client's name for the user, password, host, socket, connect timeout or application name: It is
//     translated.
//   - schema, on Postgres: It is the schema of the tables, unless --schema names another.
//   - currentSchema, schema_search_path: It is the search path.
//   - Rails's variables[NAME], and JDBC's sessionVariables on MySQL: Each goes to the server as a setting.
//   - Django's assume_role, on Postgres: It is the setting role.
//   - options, on Postgres: The server gets it. A "+" before an option or after -c is a space.
//   - Tuning for another client, such as pool, Rails's timeout, connection_limit, uselibpqcompat=true,
//     serverVersion, keepalives or x-migrations-table: It is ignored. So is an init_command that sets
//     sql_mode, the character set or InnoDB's defaults.
//   - A request for security: It is honoured as below, or refused before anything is sent.
//   - Anything else: It goes to the server as a setting, such as statement_timeout or time_zone.
//
// A setting's value is text, never SQL. On MySQL it needs no quotes, so time_zone=%2B00:00 and
// time_zone='%2B00:00' are the same. Numbers, ON, OFF, TRUE, FALSE, DEFAULT and NULL keep their meaning. An
// expression such as CONCAT(…) is not evaluated, and a backslash is refused.
//
// A parameter that sqllock refuses or the server rejects gives exit status 64, with its name. If MySQL reports
// only a syntax error, the message lists every setting that was sent. A failed TLS handshake or login gives
// 69.
//
// # TLS on Postgres
//
// libpq's sslmode, sslrootcert, sslcert, sslkey, channel_binding, require_auth and protocol versions work as
// they do there. The default is prefer, which checks nothing even if sslrootcert is given.
//
// libpq's variables for security, such as PGSSLMODE, PGSSLMINPROTOCOLVERSION and PGSSLCRL, are honoured or
// refused as their parameters are. A parameter overrules its variable, so sslcrl= sets PGSSLCRL aside.
//
//   - ssl=true, or in a JDBC URL ssl alone: At least require. In a JDBC URL without sslmode or
//     NonValidatingFactory, it is verify-full.
//   - useSSL=true: At least require. useSSL=false changes nothing.
//   - ssl=require and the other modes: The same as sslmode.
//   - sslaccept=strict: verify-full.
//   - sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory: At least verify-ca, unless sslmode is disable. The
//     system's roots take the place of Java's.
//   - sslcert, with no key in the URL, PGSSLKEY or "~/.postgresql": The server's CA, as in Prisma. TLS is
//     required.
//
// # TLS on MySQL and MariaDB
//
// TLS is off unless a parameter asks for it, except that jdbc:mysql: defaults to PREFERRED.
//
//   - Used if the server has it: ssl-mode=PREFERRED, tls=preferred.
//   - Required: ssl-mode=REQUIRED, tls=skip-verify, useSSL=true, requireSSL=true,
//     sslaccept=accept_invalid_certs, allowPublicKeyRetrieval=false, or a client's certificate.
//   - The CA is checked: ssl-mode=VERIFY_CA, verifyServerCertificate=true, ssl_verify_cert=true, ssl-ca=FILE,
//     sslca=FILE, and trustServerCertificate=false where TLS is required.
//   - The host's name is checked too: ssl-mode=VERIFY_IDENTITY, tls=true, ssl=true, sslaccept=strict,
//     ssl_verify_identity=true, ssl_ca=FILE, x-tls-ca=FILE, serverSslCert=FILE, sslcert=FILE without a key,
//     and MariaDB's useSsl=true.
//
// ssl-mode may be spelled ssl_mode or sslMode. The strictest parameter wins, but a check that only a file or
// an ssl switch implies can be waived, as by ssl_check_hostname=false or x-tls-insecure-skip-verify=true.
// Without a CA file, the system's roots are used and the host's name is always checked with them. A client's
// certificate is ssl-cert and ssl-key, in any of these spellings. tls-version and enabledTLSProtocols limit
// the versions.
//
// # Connection strings that are refused
//
//   - A URL that both turns TLS off and demands it.
//   - On Postgres, two different values of sslmode or of another parameter for security.
//   - A parameter after the wrong sign, as in /app&sslmode=require or "?pool=5?sslmode=require".
//   - A scheme that asks for security, such as "mysql+ssl:" or "sqlite+pysqlcipher:".
//   - Revocation lists, lists of ciphers, folders of CAs, PKCS #12 files and Java's key stores. Give each
//     certificate as a PEM file.
//   - gssencmode=require, requirepeer, requiressl=1, serverRSAPublicKeyFile, and SQLite's encryption keys.
//   - Any other parameter whose name speaks of TLS, certificates or authentication, unless it is a setting of
//     the server.
//
// # Crontabs
//
// The file is read as cronie's crontab(5) describes, with any line ending or byte order mark. It may also use
// @every and the scheduler's other five-field forms. It may have up to 10,000 jobs, 1,000 variables and 4 MiB.
// A line that cannot be honoured is an error that gives the line's number.
//
//   - Lists, ranges, steps, names, weekday 7, @daily and the like: As in cronie. A range may also wrap around,
//     as in 22-2.
//   - "%" and "\%", comments, variables, SHELL, HOME: As in cronie.
//   - "~", "6~15": A value in the range, picked from the job's name. It is the same on every host and after a
//     restart. An open range of days of the month ends at 28. A step after it is refused.
//   - "-" before the minute: The starts and ends of the job's runs are not logged. Its output and failures
//     still are.
//   - CRON_TZ: The zone of the lines below it. Jobs also get the variable.
//   - TZ in the file: Jobs get the variable, and it changes no schedule.
//   - LOGNAME: It is the name of the job's user, whatever the file sets.
//   - MAILTO, MAILFROM, CONTENT_TYPE, CONTENT_TRANSFER_ENCODING, -n before the command: No effect, as no mail
//     is sent. MAILTO gets a warning.
//   - XDG_SESSION_CLASS: No effect, as jobs have no PAM session.
//   - @reboot: Refused, as it has no tick that hosts could share.
//   - RANDOM_DELAY: Refused. Write a random minute such as "0~30".
//   - MLS_LEVEL: Refused. Start sqllock at that SELinux level.
//
// Without --system, a line whose command starts with a user's name is refused. A word counts as a user if it
// is a common one such as www-data. It also counts if it is not on PATH, and either the host has such a user
// or a program or path follows it. If such a word is a program after all, give its path.
//
// Environment. A job starts in $HOME, without a terminal. It gets the environment of sqllock, the file's
// variables, its own name in SQLLOCK_KEY, a token in SQLLOCK_TOKEN, and the tick in SQLLOCK_TICK. A job that
// runs as another user inherits only PATH from the environment of sqllock.
//
// Zones. Without CRON_TZ, times are in the host's zone. As for any daemon, that is the TZ in the environment
// of "sqllock cron" itself, or else the system's zone. "run --schedule" differs: it ignores TZ, since its
// environment comes from a crontab. If a job already runs in a different zone on other hosts, "sqllock cron"
// exits with an error. To move a job to another zone, set CRON_TZ. A job with fixed hours runs exactly once on
// a day when the clocks change.
//
// # The names of a crontab's jobs
//
//	# sqllock-name: backup
//	0 2 * * * /opt/backup.sh --full
//
// A comment directly above a line names its job. You can then edit or retime the line host by host, and it
// stays one job with one history. While the hosts differ, the schedule that was loaded last is in force, and
// each host runs its own command. A name is up to 100 letters, digits and ". _ + -". Give unrelated crontabs
// different values of --namespace.
//
// Without the comment, the name is made of the program and a hash of the user and command, so it survives
// moving or retiming the line. Lines with the same command are told apart by their schedules, and then by
// their variables. Editing such a line's command makes a new job. So does adding, removing or retiming a line
// that shares its command with another. Hosts with the old and the new file then run both jobs.
//
// A new name is a new job too. To name a line that is already running, give it the name that --check prints.
//
// The job of a line that you remove or rename stays in the database, and the status page shows it as overdue,
// since another host may still have the line. Once none has it, delete the job with "sqllock jobs delete
// NAME".
//
// # The status page
//
// These are the flags of "sqllock ui":
//
//   - "--listen ADDR": The default is 127.0.0.1:7654. An address that is not loopback is refused unless
//     SQLLOCK_UI_PASSWORD is set.
//   - "--namespace NAME": The namespace to show when the address names none.
//   - --write: Allows changes. Without it, the page is read-only.
//   - "--host NAME": Another host name to answer to, such as a proxy's. It can be repeated.
//
// The browser asks for the password, and takes any user name. Guesses are not limited, so choose a long one.
// The command speaks plain HTTP: across a network, put it behind TLS or an SSH tunnel. Without a password,
// every user of the host can open it.
//
// It answers only to localhost, its own IP address and the name in --listen. When it listens on every address,
// it also answers to the machine's name. This keeps another site from reading the page by pointing a name of
// its own at your address.
package main
