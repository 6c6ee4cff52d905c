package idempotency

// A stored response may have been typed or pasted by an operator. So it is read as it was
// meant: with any version and line ends, and with a length and encodings that may be those
// of the wire, or out of date.

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/textproto"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// ErrUnreadableResponse means that a value starts as an HTTP response, but is not one.
var ErrUnreadableResponse = errors.New("sqllock: the response cannot be read")

// A Response is what a middleware gives to the retries of a request.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

// Bytes returns the response as a value for [Guard.Settle], which refuses it if it is not valid.
func (r Response) Bytes() []byte {
	head := fmt.Appendf(nil, "HTTP/1.1 %d %s\r\n", r.Status, http.StatusText(r.Status))
	out := bytes.NewBuffer(head)
	_ = r.Header.WriteSubset(out, map[string]bool{"Content-Length": true}) // to memory
	fmt.Fprintf(out, "Content-Length: %d\r\n\r\n%s", len(r.Body), r.Body)
	return out.Bytes()
}

var (
	// startsAsResponse also matches what only looks like one: the output of curl -v, and UTF-16.
	startsAsResponse = regexp.MustCompile(`(?i)^(?:HTTP/|HTTP[ \t]+\d{3}\b|(?:[*<>{}] [^\n]*\n|[<>]\r?\n)*< HTTP/|.{0,2}\x00?H\x00T\x00T\x00P\x00/)`)
	statusLine       = regexp.MustCompile(`(?i)^(HTTP(?:/\d(?:\.\d)?)?[ \t]+)?(\d{3})(?:[ \t]+([^\\{<]*))?$`)
	headerName       = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")
	endOfHead        = regexp.MustCompile(`\n[ \t]*\r?\n`)
)

// ParseResponse returns what a middleware replays for a value. That is a status line, headers,
// a blank line and a body, as curl -i prints them. Any other value is the body of a 200.
func ParseResponse(value []byte) (Response, error) {
	text := bytes.TrimLeft(value, "\ufeff \t\r\n")
	if !isResponse(text) {
		return Response{http.StatusOK, http.Header{}, value}, nil
	}
	r, err := parseFinal(text)
	if err != nil {
		return Response{}, fmt.Errorf("%w: %w", ErrUnreadableResponse, err)
	}
	return r, nil
}

func isResponse(text []byte) bool {
	const reach = 64 << 10
	text = text[:min(len(text), reach)]
	line, _, _ := bytes.Cut(text, []byte("\n"))
	if m := statusLine.FindSubmatch(bytes.TrimSpace(line)); m != nil && len(m[3]) > 0 {
		if status, _ := strconv.Atoi(string(m[2])); strings.EqualFold(string(m[3]), http.StatusText(status)) {
			return true // such as "402 Payment Required"
		}
	}
	return startsAsResponse.Match(text)
}

// parseFinal passes over what curl prints first: hints, a proxy's answer and redirects.
func parseFinal(text []byte) (Response, error) {
	for {
		r, reason, err := parseHead(text)
		if err != nil {
			return r, err
		}
		exact := r.Header.Get("Content-Length") == strconv.Itoa(len(r.Body)) && r.Header.Get("Transfer-Encoding") == ""
		fromProxy := r.Status/100 == 2 && (r.Header.Get("Content-Type") == "" || strings.EqualFold(reason, "Connection established"))
		leadsOn := r.Status < http.StatusOK || r.Status/100 == 3 || fromProxy
		if exact || !leadsOn || !startsAsResponse.Match(r.Body) {
			return r, r.finish(exact)
		}
		text = r.Body
	}
}

func parseHead(text []byte) (r Response, reason string, err error) {
	head := text
	if end := endOfHead.FindIndex(text); end != nil {
		head, r.Body = text[:end[0]], text[end[1]:]
	}
	line, fields, _ := strings.Cut(strings.TrimSpace(string(head)), "\n")
	m := statusLine.FindStringSubmatch(strings.TrimSpace(line))
	if m == nil {
		return r, "", fmt.Errorf("%.80q is not a status line such as \"HTTP/1.1 402 Payment Required\"; write UTF-8 with real line breaks, as curl -i prints it", line)
	}
	r.Status, _ = strconv.Atoi(m[2]) // three digits
	header, err := textproto.NewReader(bufio.NewReader(strings.NewReader(fields + "\n\n"))).ReadMIMEHeader()
	for name := range header {
		if !headerName.MatchString(name) {
			err = fmt.Errorf("%.80q is not the name of a header", name)
		}
	}
	if err != nil {
		return r, "", fmt.Errorf("%.200s; a blank line must come before the body", err.Error())
	}
	r.Header = http.Header(header)
	return r, m[3], nil
}

// finish undoes what belongs to the wire. exact means that the body is as long as its header says.
func (r *Response) finish(exact bool) error {
	if !exact {
		r.mendBody()
	}
	for _, name := range unstored {
		r.Header.Del(name)
	}
	switch {
	case r.Status < http.StatusOK:
		return fmt.Errorf("%d is not the status of a final response", r.Status)
	case len(bytes.TrimSpace(r.Body)) > 0 && (r.Status == http.StatusNoContent || r.Status == http.StatusNotModified):
		return fmt.Errorf("a response with status %d has no body", r.Status)
	}
	return nil
}

func (r *Response) mendBody() {
	if strings.EqualFold(r.Header.Get("Transfer-Encoding"), "chunked") {
		// curl has usually taken the chunks apart already.
		if whole, err := io.ReadAll(httputil.NewChunkedReader(bytes.NewReader(r.Body))); err == nil {
			r.Body = whole
		}
	}
	// An editor adds a line break at the end.
	if n, err := strconv.Atoi(r.Header.Get("Content-Length")); err == nil && 0 <= n && n < len(r.Body) && len(bytes.TrimSpace(r.Body[n:])) == 0 {
		r.Body = r.Body[:n]
	}
	if utf8.Valid(r.Body) { // so it has been decompressed
		r.Header.Del("Content-Encoding")
	}
}
