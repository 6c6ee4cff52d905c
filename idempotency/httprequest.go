package idempotency

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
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

func parseKey(values []string) (key string, refusal *problem) {
	switch {
	case len(values) == 0:
		return "", missingKey
	case len(values) > 1 || len(values[0]) > 4*maxHeaderKey:
		return "", malformedKey
	}
	if key = strings.Trim(values[0], " \t"); quotedKey.MatchString(key) {
		key = unescape.Replace(key[1 : len(key)-1])
	} else if !bareKey.MatchString(key) {
		return "", malformedKey
	}
	if key == "" || len(key) > maxHeaderKey {
		return "", malformedKey
	}
	return key, nil
}

// readRequest returns a copy of r whose body can still be read.
func (h *handler) readRequest(w http.ResponseWriter, r *http.Request) (_ *http.Request, req Request, refusal *problem) {
	if req.Key, refusal = parseKey(r.Header.Values(keyHeader)); refusal != nil {
		return nil, req, refusal
	}
	if r.ContentLength > h.config.maxRequest {
		return nil, req, tooLarge(h.config.maxRequest)
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, cmp.Or[io.ReadCloser](r.Body, http.NoBody), h.config.maxRequest))
	if limit, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, req, tooLarge(limit.Limit)
	} else if err != nil {
		return nil, req, unreadableBody
	}
	req.Payload = fingerprint(r, body)

	r = r.WithContext(r.Context())
	r.Body = io.NopCloser(bytes.NewReader(body))
	if req.Scope = h.scope(r); req.Scope == "" {
		return nil, req, emptyScope
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	return r, req, nil
}

// fingerprint takes the target as the client sent it, before any prefix was
// stripped, and includes a form that an earlier middleware has taken from the body.
func fingerprint(r *http.Request, body []byte) []byte {
	target := r.RequestURI
	if !strings.HasPrefix(target, "/") {
		target = r.URL.RequestURI()
	}
	sum := sha256.New()
	fmt.Fprintf(sum, "%q %q %q", r.Method, target, r.PostForm.Encode())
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
	sum.Write(body)
	return sum.Sum(nil)
}
