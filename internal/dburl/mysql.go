package dburl

import (
	"cmp"
	"database/sql"
	"errors"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/mysqldb"
)

var (
	// dsnAddress matches a DSN up to its database, which lets a parameter have a slash.
	dsnAddress = regexp.MustCompile(`^(?:.*@)?(?:tcp[46]?|unix)\([^)]*\)/`)
	// sessionTuning matches the init_command that Django's manual suggests, and its like.
	sessionTuning = regexp.MustCompile(`^(?i:set\s+(?:session\s+)?(?:sql_mode|names|default_storage_engine|innodb_strict_mode)\b)[^;]*;?$`)
)

func openMySQL(l link, opts []sqldb.Option) (Database, error) {
	config, sent, err := mysqlConfig(l)
	if err != nil {
		return Database{}, err
	}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return Database{}, malformed("check the MySQL parameters")
	}
	db := sql.OpenDB(connector)
	return Database{DB: db, Handle: mysqldb.New(db, opts...), Dialect: dialect.MySQL, rejected: func(err error) []string { return mysqlRejected(err, sent) }}, nil
}

// mysqlAddress reads all but the query of a URL, or of a DSN if there is no scheme.
func mysqlAddress(l link) (config *mysql.Config, query string, err error) {
	address := dsnAddress.FindString(l.rest)
	if address == "" && l.scheme == "" {
		address = l.rest[:strings.LastIndex(l.rest, "/")+1]
	}
	if address != "" {
		database, query, _ := strings.Cut(l.rest[len(address):], "?")
		if config, err = mysql.ParseDSN(address + database); err != nil {
			return nil, "", malformed("check the MySQL address, and percent-encode any / in a parameter")
		}
		if l.scheme != "" { // as golang-migrate spells it, with the login escaped
			for _, part := range []*string{&config.User, &config.Passwd} {
				if plain, err := url.PathUnescape(*part); err == nil {
					*part = plain
				}
			}
		}
		return config, query, nil
	}
	u, err := url.Parse("mysql://" + l.rest)
	if err != nil || u.Fragment != "" || strings.Contains(u.Path, "@") {
		return nil, "", errUnescaped
	}
	if strings.ContainsAny(u.Host, ",(") {
		return nil, "", malformed("give one MySQL host, as host:port")
	}
	config = mysql.NewConfig()
	config.User, config.DBName = u.User.Username(), strings.TrimPrefix(u.Path, "/")
	config.Passwd, _ = u.User.Password()
	config.Net, config.Addr = "tcp", net.JoinHostPort(cmp.Or(u.Hostname(), "localhost"), cmp.Or(u.Port(), "3306"))
	return config, u.RawQuery, nil
}

// mysqlConfig also returns the names of the parameters that the server will judge.
func mysqlConfig(l link) (config *mysql.Config, sent []string, err error) {
	base, query, err := mysqlAddress(l)
	if err != nil {
		return nil, nil, err
	}
	if misjoined.MatchString(base.DBName) {
		return nil, nil, errMisjoined
	}
	params, err := parseQuery(query, url.QueryUnescape)
	if err != nil {
		return nil, nil, err
	}
	security := mysqlTLS{link: l}
	var kept []string    // for the driver
	var settings []param // for the server
	for _, p := range params {
		if setting, ok := p.railsVariable(); ok {
			if setting.value != railsDefault {
				settings = append(settings, setting)
			}
			continue
		}
		if p.key() == "sessionvariables" {
			listed, err := readSessionVariables(p)
			if err != nil {
				return nil, nil, err
			}
			settings = append(settings, listed...)
			continue
		}
		taken, err := security.read(p)
		if !taken && err == nil {
			taken, err = readMySQLClientParam(base, p, l.jdbc)
		}
		if err != nil {
			return nil, nil, err
		}
		if taken {
			continue
		}
		pair := p.name + "=" + strings.ReplaceAll(escape(p.value), "%2C", ",") // the driver splits a list before it unescapes
		alone, err := parseDriverParam(p, pair)
		switch {
		case alone != nil && len(alone.Params) == 0: // the driver's own
			if p.name == "charset" || p.name == "collation" {
				sent = append(sent, p.name)
				if !charsetNames.MatchString(p.value) {
					return nil, nil, p.want("a name, without quotes or spaces")
				}
			}
			kept = append(kept, pair)
		case forOtherClient(p):
		case err != nil:
			return nil, nil, err
		default:
			settings = append(settings, p)
		}
	}
	if base.DBName == "" {
		return nil, nil, malformed("it names no MySQL database")
	}
	if config, err = mysql.ParseDSN("/?" + strings.Join(kept, "&")); err != nil {
		return nil, nil, malformed(`the parameter "interpolateParams" is unsafe with that charset or collation`)
	}
	if config.Params, err = mysqlLiterals(settings); err != nil {
		return nil, nil, err
	}
	config.User, config.Passwd, config.Net, config.Addr, config.DBName = base.User, base.Passwd, base.Net, base.Addr, base.DBName
	config.Timeout = cmp.Or(config.Timeout, base.Timeout)
	config.Logger = &mysql.NopLogger{} // it logs errors that it also returns
	return config, slices.AppendSeq(sent, maps.Keys(config.Params)), security.apply(config)
}

// parseDriverParam has the driver read one parameter, so that an error can name it.
func parseDriverParam(p param, pair string) (*mysql.Config, error) {
	if p.name == "strict" || !settingName.MatchString(p.name) { // Rails's "strict" makes the driver panic
		return nil, checkSetting(p)
	}
	config, err := mysql.ParseDSN("/?" + pair)
	if err != nil {
		return nil, malformed("the parameter %.64q has a bad value", p.name)
	}
	return config, nil
}

// readMySQLClientParam takes what other clients write as parameters, and the driver does not.
func readMySQLClientParam(config *mysql.Config, p param, jdbc bool) (taken bool, err error) {
	number, numberErr := strconv.ParseUint(p.value, 10, 31)
	host, port, _ := net.SplitHostPort(config.Addr)
	switch p.key() {
	case "user", "username":
		config.User = p.value
	case "password":
		config.Passwd = p.value
	case "socket", "unix_socket", "socketpath", "localsocket":
		config.Net, config.Addr = "unix", strings.Trim(p.value, "()") // Prisma allows the brackets
	case "host":
		config.Net, config.Addr = "tcp", net.JoinHostPort(p.value, cmp.Or(port, "3306"))
		if strings.HasPrefix(p.value, "/") {
			config.Net, config.Addr = "unix", p.value
		}
	case "port":
		if numberErr != nil || number > 65535 {
			return true, p.want("a port's number")
		}
		if config.Net != "unix" {
			config.Addr = net.JoinHostPort(host, p.value)
		}
	case "connect_timeout", "connecttimeout":
		if numberErr != nil {
			return true, p.want("a whole number")
		}
		config.Timeout = time.Duration(number) * time.Second
		if jdbc || p.name == "connectTimeout" {
			config.Timeout /= 1000
		}
	case "timeout": // without a unit it is Rails's, for SQLite
		return numberErr == nil, nil
	case "init_command":
		if !sessionTuning.MatchString(p.value) {
			return true, p.refuse("sqllock runs no SQL from a URL; write each setting as a parameter")
		}
	case "schema", "timezone": // Prisma ignores the one, and node-mysql converts dates by the other
	default:
		return false, nil
	}
	return true, nil
}

// settingErrors are the server's errors for a SET that it cannot read, does not know or does not allow.
var settingErrors = []uint16{1054, 1064, 1115, 1193, 1227, 1229, 1231, 1232, 1238, 1253, 1273, 1286, 1298, 1621, 1649}

func mysqlRejected(err error, sent []string) []string {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok && slices.Contains(settingErrors, e.Number) {
		return blame(sent, e.Message)
	}
	return nil
}
