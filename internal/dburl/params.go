package dburl

import (
	"crypto/tls"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

type param struct{ name, value string }

// key is the name in the one spelling that this package compares.
func (p param) key() string { return strings.ReplaceAll(strings.ToLower(p.name), "-", "_") }

// on reads a switch.
func (p param) on() (bool, error) {
	switch strings.ToLower(p.value) {
	case "true", "1", "yes", "on":
		return true, nil
	case "false", "0", "no", "off":
		return false, nil
	}
	return false, p.want("true or false")
}

// railsDefault is the value with which Rails leaves a setting as the server has it.
const railsDefault = ":default"

// railsVariable returns the setting in a parameter such as variables[statement_timeout].
func (p param) railsVariable() (setting param, ok bool) {
	name, opened := strings.CutPrefix(p.name, "variables[")
	name, closed := strings.CutSuffix(name, "]")
	return param{name, p.value}, opened && closed
}

func (p param) want(what string) error {
	return malformed("the parameter %.64q must be %s", p.name, what)
}

func (p param) refuse(why string) error {
	return malformed("the parameter %.64q cannot be honoured: %s", p.name, why)
}

var errUnescaped = malformed("check the host, the port and the parameters, and percent-encode any of @ / ? # & %% in the password")

// misjoined matches a parameter that follows the wrong sign, and so became part of the text before it.
var misjoined = regexp.MustCompile(`[?&;][\w.-]+=`)

var errMisjoined = malformed("a parameter has become part of the host, the user or the database's name; in a URL, put ? before the first and & between them")

// restOfURL matches what follows a password.
var restOfURL = regexp.MustCompile(`@[\w.:\[\]()-]+/`)

// parseQuery keeps the order, and drops nothing: url.ParseQuery drops what it cannot read.
func parseQuery(query string, unescape func(string) (string, error)) ([]param, error) {
	var params []param
	afterPassword := false
	pairs := strings.Split(query, "&")
	if slices.ContainsFunc(pairs, func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return restOfURL.MatchString(pair) && !strings.Contains(strings.ToLower(name), "password")
	}) {
		return nil, errUnescaped // the query began inside a password
	}
	for _, pair := range pairs {
		if pair == "" {
			continue
		}
		rawName, rawValue, hasValue := strings.Cut(pair, "=")
		name, nameErr := unescape(rawName)
		value, valueErr := unescape(rawValue)
		p := param{name, value}
		isPassword := strings.Contains(p.key(), "password")
		if p.key() == "sessionvariables" { // a list, whose names are checked one by one
			rawValue = strings.ReplaceAll(rawValue, ";", ",")
		}
		switch {
		case nameErr != nil, strings.Contains(strings.TrimLeft(name, "@"), "@"):
			return nil, errUnescaped // the name may be a piece of a password
		case afterPassword && !hasValue: // so may this one
			return nil, malformed("the parameter after %.64q has no value; give it one, or if it is part of the password, write its & as %%26", params[len(params)-1].name)
		case !hasValue:
			return nil, p.want("given a value")
		case valueErr != nil:
			return nil, p.want("percent-encoded")
		case !isPassword && misjoined.MatchString(rawValue):
			return nil, p.want("followed by & if another comes after it, or else percent-encoded")
		}
		params, afterPassword = append(params, p), isPassword
	}
	return params, nil
}

func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// otherClients lists, by key, the parameters that tune another program's pool, driver or
// migrations. None changes which database is reached, or how safely.
var otherClients = strings.Fields(strings.Join([]string{
	// Rails
	"pool max_connections min_connections max_age keepalive checkout_timeout idle_timeout reaping_frequency prepared_statements statement_limit " +
		"advisory_locks encoding reconnect strict min_messages read_timeout write_timeout migrations_paths connection_retries retry_deadline verify_timeout " +
		"database_tasks schema_dump schema_cache_path use_metadata_table seeds query_cache insert_returning",
	// Django and SQLAlchemy
	"conn_max_age conn_health_checks atomic_requests disable_server_side_cursors server_side_binding isolation_level use_unicode binary_prefix " +
		"local_infile use_pure prepared_statement_cache_size prepare_threshold async_fallback",
	// Prisma, Doctrine, and the hosts that write URLs for them
	"connection_limit socket_timeout statement_cache_size max_connection_lifetime max_idle_connection_lifetime pgbouncer serverversion persistent supa",
	// golang-migrate and lib/pq
	"x_migrations_table x_migrations_table_quoted x_statement_timeout x_multi_statement x_multi_statement_max_size x_no_lock x_lock_strategy x_lock_table binary_parameters",
	// JDBC
	"sockettimeout logintimeout tcpkeepalive tcpnodelay preparethreshold preparedstatementcachequeries preparedstatementcachesizemib rewritebatchedinserts " +
		"stringtype defaultrowfetchsize autosave binarytransfer preferquerymode assumeminserverversion loggerlevel loadbalancehosts " +
		"useunicode characterencoding charactersetresults connectioncollation servertimezone connectiontimezone uselegacydatetimecode usejdbccomplianttimezoneshift " +
		"autoreconnect maxreconnects failoverreadonly allowmultiqueries rewritebatchedstatements cacheprepstmts prepstmtcachesize " +
		"prepstmtcachesqllimit useserverprepstmts usecursorfetch zerodatetimebehavior tinyint1isbit createdatabaseifnotexist usecompression " +
		"useaffectedrows nullcatalogmeanscurrent allowloadlocalinfile permitmysqlscheme",
}, " "))

func forOtherClient(p param) bool {
	return slices.Contains(otherClients, p.key()) || strings.HasPrefix(p.key(), "pool_")
}

var (
	settingName  = regexp.MustCompile(`^@{0,2}[A-Za-z_][\w.$]*$`)
	securityWord = regexp.MustCompile(`ssl|tls|cert|crypt|cipher|secur|trust|verif|auth|gss|krb|kerberos|scram|keystore|publickey|passw|binding|require|role`)
	// securitySettings are the servers' own settings whose names have such a word.
	securitySettings = strings.Fields("role session_authorization session_replication_role row_security password_encryption scram_iterations md5_password_warnings " +
		"ssl_renegotiation_limit createrole_self_grant block_encryption_mode default_table_encryption sql_require_primary_key require_row_format secure_timestamp old_passwords")
)

// checkSetting refuses what must not be sent to the server as a setting. The server would
// reject it only after the password had been sent, without the security that it asked for.
func checkSetting(p param) error {
	prefix, _, custom := strings.Cut(p.key(), ".") // as in app.auth_id
	switch {
	case custom && (prefix == "ssl" || prefix == "tls"), !custom && securityWord.MatchString(prefix) && !slices.Contains(securitySettings, prefix):
		return p.refuse("sqllock does not support it, and cannot ignore it, as its name suggests a request for security")
	case !settingName.MatchString(p.name):
		return malformed("the parameter %.64q is unknown; correct it or remove it", p.name)
	}
	return nil
}

// blame returns, quoted, the names that a server's message has, or else all of them.
func blame(names []string, message string) (blamed []string) {
	words := strings.FieldsFunc(strings.ToLower(message), func(r rune) bool { return strings.ContainsRune(` "':`, r) })
	var all []string
	for _, name := range slices.Sorted(slices.Values(names)) {
		all = append(all, `"`+name+`"`)
		if slices.Contains(words, strings.ToLower(name)) {
			blamed = append(blamed, `"`+name+`"`)
		}
	}
	if blamed == nil {
		return all
	}
	return blamed
}

// tlsVersion reads one such as TLSv1.3.
func tlsVersion(p param, text string) (uint16, error) {
	i := slices.Index([]string{"tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3"}, strings.ToLower(strings.TrimSpace(text)))
	if i < 0 {
		return 0, p.want("TLSv1.2 or TLSv1.3")
	}
	return tls.VersionTLS10 + uint16(i), nil
}
