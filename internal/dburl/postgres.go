package dburl

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
)

// libpqNames gives, by key, libpq's name for other clients' parameters.
var libpqNames = map[string]string{
	"sslmode": "sslmode", "ssl_mode": "sslmode", "sslnegotiation": "sslnegotiation", "channelbinding": "channel_binding", "username": "user",
	"applicationname": "application_name", "connecttimeout": "connect_timeout", "gssencmode": "gssencmode",
	"currentschema": "search_path", "schema_search_path": "search_path", "assume_role": "role", "usessl": "useSSL",
}

// sslModes is in order of strength.
var sslModes = []string{"disable", "allow", "prefer", "require", "verify-ca", "verify-full"}

func openPostgresURL(l link, opts []sqldb.Option) (Database, error) {
	text, err := libpqURL(l)
	if err != nil {
		return Database{}, err
	}
	return openPostgres(text, opts)
}

func openPostgresKeywords(text string, opts []sqldb.Option) (Database, error) {
	var params []param
	for _, m := range keywordPair.FindAllStringSubmatch(text, -1) {
		params = append(params, param{m[1], strings.Trim(m[2], "'")})
	}
	if err := checkRepeats(params); err != nil {
		return Database{}, err
	}
	return openPostgres(text, opts)
}

var (
	// bareSSL matches JDBC's short form of ssl=true.
	bareSSL = regexp.MustCompile(`(^|&)ssl=?(&|$)`)
	// optionSpace matches a + in "options" that can only stand for a space. To libpq, a + is itself.
	optionSpace = regexp.MustCompile(`(^|[+ ])-c\+|\+-[c-]`)
)

// libpqURL rewrites a URL in libpq's words.
func libpqURL(l link) (string, error) {
	login, rest := cutLogin(l.rest)
	address, query, _ := strings.Cut(rest, "?")
	unescape := url.PathUnescape
	if l.jdbc || l.sqlalchemy { // where + is a space
		unescape = url.QueryUnescape
	}
	if l.jdbc {
		query = bareSSL.ReplaceAllString(query, "${1}ssl=true${2}")
	}
	params, err := parseQuery(query, unescape)
	if err != nil {
		return "", err
	}
	for i, p := range params {
		params[i].name = cmp.Or(libpqNames[p.key()], p.name)
	}
	if err := checkRepeats(params); err != nil {
		return "", err
	}
	values := map[string]string{}
	for _, p := range params {
		if p.name == "options" {
			p.value = optionSpace.ReplaceAllStringFunc(p.value, func(m string) string { return strings.ReplaceAll(m, "+", " ") })
		}
		if p.name == "host" && l.sqlalchemy { // which repeats it for each host
			host, port, err := net.SplitHostPort(p.value)
			if _, repeated := values["host"]; repeated {
				values["host"] += "," + cmp.Or(host, p.value)
				values["port"] += "," + port
				continue
			} else if err == nil {
				p.value, values["port"] = host, port
			}
		}
		values[p.name] = p.value
	}
	if err := translateTLS(values, l.jdbc); err != nil {
		return "", err
	}
	if kind, ok := values["targetServerType"]; ok {
		if !slices.Contains([]string{"any", "primary", "master", "preferPrimary"}, kind) {
			return "", param{name: "targetServerType"}.want("primary or any, as locks need the primary")
		}
		delete(values, "targetServerType")
		if kind != "any" {
			values["target_session_attrs"] = "primary"
		}
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, escape(name)+"="+escape(values[name]))
	}
	if login == "" && !strings.Contains(address, "/") { // so that no @ can be taken for a login's
		address += "/"
	}
	return "postgres://" + login + address + "?" + strings.Join(pairs, "&"), nil
}

// cutLogin ends the login at its last @, as frameworks do. At the first, the rest of
// the password would become the host, and be shown in errors.
func cutLogin(text string) (login, rest string) {
	authority, _, _ := strings.Cut(text, "/")
	first := strings.Index(authority, "@")
	if first < 0 {
		return "", text
	}
	beforeQuery, _, _ := strings.Cut(authority[first:], "?")
	last := first + strings.LastIndex(beforeQuery, "@")
	return strings.ReplaceAll(text[:last], "@", "%40") + "@", text[last+1:]
}

// translateTLS turns the TLS parameters of JDBC, Prisma and asyncpg into libpq's. It only
// ever raises sslmode.
func translateTLS(values map[string]string, jdbc bool) error {
	take := func(name string) (param, bool) {
		value, ok := values[name]
		delete(values, name)
		return param{name, value}, ok
	}
	if values["sslmode"] == "no-verify" { // node-postgres
		values["sslmode"] = "require"
	}
	given := values["sslmode"]
	var conflict error
	raise := func(p param, mode string) {
		if given == "disable" {
			conflict = p.refuse("sslmode turns TLS off")
		}
		if slices.Index(sslModes, mode) > slices.Index(sslModes, cmp.Or(values["sslmode"], os.Getenv("PGSSLMODE"))) {
			values["sslmode"] = mode
		}
	}
	if given != "" && !slices.Contains(sslModes, given) {
		return param{name: "sslmode"}.want("one of " + strings.Join(sslModes, ", "))
	}

	factory, hasFactory := take("sslfactory")
	class := strings.TrimPrefix(factory.value, "org.postgresql.ssl.")
	if hasFactory && !slices.Contains([]string{"NonValidatingFactory", "DefaultJavaSSLFactory", "LibPQFactory", "jdbc4.LibPQFactory"}, class) {
		return factory.refuse("it names a Java class; use sslmode and sslrootcert")
	}
	if class == "DefaultJavaSSLFactory" && given != "disable" { // it checks the certificate in every mode
		raise(factory, "verify-ca")
	}
	if p, ok := take("ssl"); ok {
		on, err := p.on()
		switch {
		case slices.Index(sslModes, p.value) >= slices.Index(sslModes, "require"):
			raise(p, p.value)
		case slices.Contains(sslModes, p.value):
			values["sslmode"] = cmp.Or(values["sslmode"], p.value)
		case err != nil:
			return err
		case on && jdbc && given == "" && class != "NonValidatingFactory":
			raise(p, "verify-full")
		case on:
			raise(p, "require")
		}
	}

	if p, ok := take("useSSL"); ok { // MySQL's, and often copied
		if on, err := p.on(); err != nil {
			return err
		} else if on {
			raise(p, "require")
		}
	}

	accept, prisma := take("sslaccept")
	if prisma && accept.value != "strict" && accept.value != "accept_invalid_certs" {
		return accept.want("strict or accept_invalid_certs")
	}
	if accept.value == "strict" {
		raise(accept, "verify-full")
	}
	// To Prisma, sslcert is the server's CA. A client's certificate comes with a key.
	if values["sslcert"] != "" && values["sslrootcert"] == "" && values["sslkey"] == "" && (prisma || !hasDefaultKey()) {
		p, _ := take("sslcert")
		raise(p, "require")
		if accept.value != "accept_invalid_certs" {
			values["sslrootcert"] = p.value
		}
	}
	return conflict
}

// hasDefaultKey reports whether libpq would find a client's key that the URL does not name.
func hasDefaultKey() bool {
	home, _ := os.UserHomeDir()
	_, err := os.Stat(home + "/.postgresql/postgresql.key")
	return err == nil || os.Getenv("PGSSLKEY") != ""
}

func openPostgres(text string, opts []sqldb.Option) (Database, error) {
	config, schema, err := postgresConfig(text)
	if err != nil {
		return Database{}, err
	}
	db := stdlib.OpenDB(*config)
	return Database{
		DB: db, Handle: pgdb.New(db, append([]sqldb.Option{sqldb.WithSchema(schema)}, opts...)...), Dialect: dialect.Postgres, Schema: schema,
		rejected: func(err error) []string {
			return postgresRejected(err, slices.Collect(maps.Keys(config.RuntimeParams)))
		},
	}, nil
}

// postgresConfig takes a URL or a "key=value" string. pgx reads what it knows, and
// leaves the rest as settings for the server.
func postgresConfig(text string) (config *pgx.ConnConfig, schema string, err error) {
	if config, err = pgx.ParseConfig(text); err != nil {
		return nil, "", explainPostgres(text)
	}
	if strings.Contains(config.Database, "@") { // the rest of a password with a slash in it
		return nil, "", errUnescaped
	}
	if slices.ContainsFunc([]string{config.Host, config.User, config.Database}, misjoined.MatchString) {
		return nil, "", errMisjoined
	}
	if addr := config.RuntimeParams["hostaddr"]; addr != "" {
		if net.ParseIP(addr) == nil {
			return nil, "", param{name: "hostaddr"}.want("one IP address")
		}
		if network, _ := pgconn.NetworkAddress(config.Host, config.Port); network == "unix" { // the default, which has no TLS
			separator := map[bool]string{true: "&", false: " "}[strings.HasPrefix(text, "postgres://")]
			if config, err = pgx.ParseConfig(text + separator + "host=" + addr); err != nil {
				return nil, "", explainPostgres(text + separator + "host=" + addr)
			}
		}
		config.LookupFunc = func(context.Context, string) ([]string, error) { return []string{addr}, nil }
	}
	schema = config.RuntimeParams["schema"]
	if err := sortSettings(config); err != nil {
		return nil, "", err
	}
	return config, schema, nil
}

func limitTLS(config *pgx.ConnConfig, p param) error {
	version, err := tlsVersion(p, p.value)
	if err != nil {
		return err
	}
	isMax := p.name == "ssl_max_protocol_version"
	if isMax && version < tls.VersionTLS12 {
		return p.want("TLSv1.2 or TLSv1.3")
	}
	for _, host := range append([]*pgconn.FallbackConfig{{TLSConfig: config.TLSConfig}}, config.Fallbacks...) {
		if host.TLSConfig != nil && isMax {
			host.TLSConfig.MaxVersion = version
		} else if host.TLSConfig != nil {
			host.TLSConfig.MinVersion = max(version, tls.VersionTLS12)
		}
	}
	return nil
}

var (
	queryPair   = regexp.MustCompile(`\b(\w+)=[^&]*&?`)
	keywordPair = regexp.MustCompile(`(\w+)\s*=\s*('(?:\\.|[^'\\])*'|(?:\\.|[^\s\\])*)`)
)

// explainPostgres names the parameter without which the text can be read.
func explainPostgres(text string) error {
	pair, start := keywordPair, 0
	if strings.HasPrefix(text, "postgres://") {
		pair, start = queryPair, strings.LastIndex(text, "?")
	}
	head, params := text[:start], text[start:]
	culprit := ""
	for _, m := range pair.FindAllStringSubmatchIndex(params, 64) {
		if _, err := pgx.ParseConfig(head + params[:m[0]] + params[m[1]:]); err == nil && (culprit == "" || culprit == "sslmode") {
			culprit = params[m[2]:m[3]]
		}
	}
	if culprit != "" {
		return malformed("the parameter %.64q has a bad value, or names a file that cannot be used", culprit)
	}
	return malformed("check the Postgres port, parameters and certificate files, and percent-encode any of @ / ? # %% in the password")
}

func postgresRejected(err error, sent []string) []string {
	e, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case !ok:
		return nil
	case slices.Contains([]string{"42704", "22023", "55P02", "42601", "42602"}, e.Code), // unknown, bad value, fixed, and bad syntax
		e.Code == "42501" && strings.Contains(e.Routine, "config"),            // reserved for a superuser
		e.Code == "08P01" && strings.Contains(e.Message, "startup parameter"): // PgBouncer
		return blame(sent, e.Message)
	}
	return nil
}
