package idempotency

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/internal/keys"
)

const (
	keyHeader    = "Idempotency-Key"
	maxHeaderKey = 255
)

var (
	quotedKey = regexp.MustCompile(`^"(?:[ !#-\[\]-~]|\\["\\])*"$`) // a String of RFC 8941
	bareKey   = regexp.MustCompile(`^[!#-~][ -~]*$`)
	unescape  = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
)

func parseKey(values []string) (key string, refusal *Problem) {
	switch {
	case len(values) == 0:
		return "", missingKey
	case len(values) > 1 || len(values[0]) > 4*maxHeaderKey:
		return "", malformedKey
	}
	key = strings.Trim(values[0], " \t")
	if quotedKey.MatchString(key) {
		key = unescape.Replace(key[1 : len(key)-1])
	} else if !bareKey.MatchString(key) {
		return "", malformedKey
	}
	if key == "" || len(key) > maxHeaderKey {
		return "", malformedKey
	}
	return key, nil
}

// identify reads the whole request, so that no transaction or lease waits for a
// slow client. The key stays empty if there is none and none is needed.
func (x *exchange) identify() (req Request, refusal *Problem) {
	if values := x.r.Header.Values(keyHeader); x.config.keyOf == nil && (len(values) > 0 || !x.config.keyless) {
		req.Key, refusal = parseKey(values)
		if refusal != nil {
			return req, refusal
		}
	}
	refusal = x.readBody()
	if refusal != nil {
		return req, refusal
	}
	if x.config.keyOf != nil {
		x.inspect(func(r *http.Request) { req.Key = x.config.keyOf(r) })
		if req.Key == "" && !x.config.keyless {
			return req, missingCustomKey
		} else if req.Key != "" && keys.Check(req.Key) != nil {
			return req, malformedCustomKey
		}
	}
	if req.Key == "" {
		return req, nil
	}
	x.inspect(func(r *http.Request) { req.Scope = x.scope(r) })
	if req.Scope == "" {
		return req, emptyScope
	}
	if x.config.labelOf != nil {
		x.inspect(func(r *http.Request) { req.Label = x.config.labelOf(r) })
	}
	var err error
	if req.Payload, err = fingerprint(x.r, x.body.reader()); err != nil {
		return req, x.explain(err)
	}
	if x.config.fingerprintOf == nil {
		return req, nil
	}
	x.defaultFingerprint = req.Payload
	x.inspect(func(r *http.Request) {
		var custom []byte
		custom, err = x.config.fingerprintOf(r)
		req.Payload = fmt.Appendf(nil, "custom %q %q %x", x.r.Method, target(x.r), sha256.Sum256(custom))
	})
	if err != nil {
		return req, unreadableBody.because(err)
	}
	return req, nil
}

// target is as the client sent it, before any prefix was stripped.
func target(r *http.Request) string {
	if strings.HasPrefix(r.RequestURI, "/") {
		return r.RequestURI
	}
	return r.URL.RequestURI()
}

// fingerprint includes a form that an earlier middleware has taken from the body.
// Stored requests are compared with it, so its bytes must never change.
func fingerprint(r *http.Request, body io.Reader) ([]byte, error) {
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q", r.Method, target(r), r.PostForm.Encode())
	if r.MultipartForm != nil {
		for _, field := range slices.Sorted(maps.Keys(r.MultipartForm.File)) {
			for _, part := range r.MultipartForm.File[field] {
				fmt.Fprintf(sum, " %q %q %d ", field, part.Filename, part.Size)
				if file, err := part.Open(); err == nil {
					_, _ = io.Copy(sum, file) // if it cannot be read, the handler will find out
					file.Close()
				}
			}
		}
	}
	fmt.Fprintln(sum)
	_, err := io.Copy(sum, body)
	return sum.Sum(nil), err
}
