package dburl

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"net"
	"os"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// A tlsLevel is how much a MySQL connection demands of TLS.
type tlsLevel int

const (
	tlsUnset tlsLevel = iota
	tlsOff
	tlsPreferred
	tlsRequired
	tlsVerifyCA
	tlsVerifyHost
)

// tlsModes has the values of ssl-mode and tls in each client's spelling.
var tlsModes = map[string]tlsLevel{
	"disabled": tlsOff, "disable": tlsOff, "false": tlsOff, "0": tlsOff,
	"preferred": tlsPreferred, "prefer": tlsPreferred,
	"required": tlsRequired, "require": tlsRequired, "trust": tlsRequired, "skip_verify": tlsRequired,
	"verify_ca":       tlsVerifyCA,
	"verify_identity": tlsVerifyHost, "verify_full": tlsVerifyHost, "true": tlsVerifyHost, "1": tlsVerifyHost,
}

// A mysqlTLS gathers what a URL's parameters ask of TLS. The strictest wins.
type mysqlTLS struct {
	link
	level   tlsLevel // that parameters state
	implied tlsLevel // by a file or a switch, and lowered by the two flags below
	// anyCert and anyHost mean that a parameter waives that check.
	anyCert, anyHost bool
	checkCert        bool // if TLS is required
	strict           bool // a parameter other than the driver's own has asked for TLS

	off, asker             param // which turned TLS off, and which last asked for it
	custom                 param // golang-migrate's name for its x-tls parameters
	ca, cert, key          param
	minVersion, maxVersion uint16
}

func (m *mysqlTLS) state(p param, level tlsLevel) {
	m.level = max(m.level, level)
	if level == tlsOff {
		m.off = p
	} else if level >= tlsRequired {
		m.asker, m.strict = p, m.strict || p.name != "tls"
	}
}

func (m *mysqlTLS) imply(p param, level tlsLevel) {
	m.implied, m.asker, m.strict = max(m.implied, level), p, true
}

func (m *mysqlTLS) read(p param) (taken bool, err error) {
	mode := tlsModes[param{name: p.value}.key()]
	switch p.key() {
	case "ssl_mode", "sslmode":
		m.state(p, mode)
		if mode == tlsUnset {
			err = p.want("DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY")
		}
	case "tls":
		m.state(p, mode)
		if mode == tlsUnset && p.value != "" {
			m.custom = p
		}
	case "sslaccept":
		switch p.value {
		case "strict":
			m.state(p, tlsVerifyHost)
		case "accept_invalid_certs":
			m.anyCert = true
			m.state(p, tlsRequired)
		default:
			err = p.want("strict or accept_invalid_certs")
		}
	case "ssl_ca", "sslca", "x_tls_ca", "serversslcert":
		m.ca = p
		if p.value != "" && (p.name == "ssl-ca" || p.name == "sslca") { // MySQL's own client leaves out the host
			m.imply(p, tlsVerifyCA)
		} else if p.value != "" {
			m.imply(p, tlsVerifyHost)
		}
	case "ssl_cert", "sslcert", "x_tls_cert":
		m.cert = p
	case "ssl_key", "sslkey", "x_tls_key":
		m.key = p
	case "tls_version", "tlsversions", "enabledtlsprotocols", "enabledsslprotocolsuites":
		for text := range strings.SplitSeq(p.value, ",") {
			version, err := tlsVersion(p, text)
			if err != nil {
				return true, err
			}
			m.minVersion, m.maxVersion = min(cmp.Or(m.minVersion, version), version), max(m.maxVersion, version)
		}
		m.level = max(m.level, tlsPreferred)
		if m.maxVersion < tls.VersionTLS12 {
			err = p.want("TLSv1.2 or TLSv1.3")
		}
	default:
		return m.readSwitch(p)
	}
	return true, err
}

func (m *mysqlTLS) readSwitch(p param) (taken bool, err error) {
	if p.key() == "ssl" { // as hosts write it for node-mysql
		switch strings.ReplaceAll(p.value, " ", "") {
		case `{"rejectUnauthorized":true}`:
			p.value = "true"
		case `{"rejectUnauthorized":false}`:
			p.value, m.anyCert = "true", true
		}
	}
	on, err := p.on()
	switch p.key() {
	case "ssl", "usessl":
		switch {
		case !on:
			m.state(p, tlsOff)
		case p.key() == "usessl" && m.scheme != "mariadb": // Connector/J does not verify by default
			m.imply(p, tlsRequired)
		default:
			m.imply(p, tlsVerifyHost)
		}
	case "ssl_disabled":
		if on {
			m.state(p, tlsOff)
		}
	case "requiressl":
		if on {
			m.imply(p, tlsRequired)
		}
	case "verifyservercertificate", "ssl_verify_cert":
		m.anyCert = m.anyCert || !on
		if on {
			m.state(p, tlsVerifyCA)
		}
	case "ssl_verify_identity", "ssl_check_hostname", "sslverify":
		m.anyHost = m.anyHost || !on
		if on {
			m.state(p, tlsVerifyHost)
		}
	case "x_tls_insecure_skip_verify", "trustservercertificate":
		m.anyCert, m.checkCert = m.anyCert || on, m.checkCert || !on
	case "allowpublickeyretrieval": // without TLS, the driver takes any key that the server offers
		if !on {
			m.imply(p, tlsRequired)
		}
	case "disablesslhostnameverification":
		m.anyHost = m.anyHost || on
	default:
		return false, nil
	}
	return true, err
}

// resolve returns the level that all the parameters add up to.
func (m *mysqlTLS) resolve() (tlsLevel, error) {
	if m.cert.name == "sslcert" && m.cert.value != "" && m.key.value == "" && m.ca.value == "" { // to Prisma, it is the server's CA
		m.ca, m.cert = m.cert, param{}
		m.imply(m.ca, tlsVerifyHost)
	}
	if m.cert.value != "" || m.key.value != "" {
		m.imply(cmp.Or(m.cert, m.key), tlsRequired)
	}
	if m.custom.name != "" {
		if m.ca.value == "" && m.cert.value == "" && !m.anyCert {
			return 0, m.custom.want("true, false, skip-verify or preferred, or come with x-tls-ca")
		}
		m.imply(m.custom, tlsVerifyHost)
	}
	if m.off.name != "" && m.asker.name != "" {
		return 0, m.asker.refuse(m.off.name + " turns TLS off")
	}
	implied := m.implied
	if m.anyCert {
		implied = min(implied, tlsRequired)
	} else if m.anyHost || m.level == tlsRequired || m.level == tlsVerifyCA { // a stated mode that leaves out the host
		implied = min(implied, tlsVerifyCA)
	}
	level := max(m.level, implied)
	if level == tlsRequired && m.checkCert {
		level = tlsVerifyCA
	}
	switch {
	case m.off.name != "":
		return tlsOff, nil
	case level == tlsUnset && m.jdbc && m.scheme == "mysql": // Connector/J's default
		return tlsPreferred, nil
	case level == tlsVerifyCA && m.ca.value == "": // anyone can get a certificate from a public CA
		return tlsVerifyHost, nil
	}
	return level, nil
}

func (m *mysqlTLS) apply(config *mysql.Config) error {
	level, err := m.resolve()
	if err != nil || level <= tlsOff {
		return err
	}
	host, _, _ := net.SplitHostPort(config.Addr)
	c := &tls.Config{
		ServerName: cmp.Or(host, "localhost"), MinVersion: max(m.minVersion, tls.VersionTLS12), MaxVersion: m.maxVersion,
		InsecureSkipVerify: level < tlsVerifyHost, //nolint:gosec // as the URL asks
	}
	if m.ca.value != "" {
		pem, _ := os.ReadFile(m.ca.value)
		c.RootCAs = x509.NewCertPool()
		if !c.RootCAs.AppendCertsFromPEM(pem) {
			return m.ca.want("a readable file of certificates in PEM")
		}
	}
	if level == tlsVerifyCA {
		c.VerifyConnection = func(s tls.ConnectionState) error {
			chain := x509.VerifyOptions{Roots: c.RootCAs, Intermediates: x509.NewCertPool()}
			for _, cert := range s.PeerCertificates[1:] {
				chain.Intermediates.AddCert(cert)
			}
			_, err := s.PeerCertificates[0].Verify(chain)
			return err
		}
	}
	if m.cert.value != "" || m.key.value != "" {
		pair, err := tls.LoadX509KeyPair(m.cert.value, m.key.value)
		if err != nil {
			return cmp.Or(m.cert, m.key).want("one of a certificate and its key, both readable files in PEM")
		}
		c.Certificates = []tls.Certificate{pair}
	}
	// Only the driver's own tls is subject to its allowFallbackToPlaintext.
	config.TLS, config.AllowFallbackToPlaintext = c, level == tlsPreferred || config.AllowFallbackToPlaintext && !m.strict
	return nil
}
