package stmt

import (
	"encoding/base64"
	"slices"
	"unicode/utf8"

	"github.com/sqllock/sqllock/internal/dialect"
)

// A server that converts parameters leaves only ASCII as it is, and we cannot set the
// character set of a caller's transaction. So any other value travels as base64.

// decoded is the placeholder of such a value.
const decoded = "FROM_BASE64(?)"

// An argSet has a bit for each of a statement's arguments.
type argSet uint64

func (s argSet) has(arg int) bool { return s&(1<<arg) != 0 }

func toEncode(d dialect.Dialect, args []any) (set argSet) {
	if !d.Has(dialect.ConvertsParameters) {
		return 0
	}
	for i, arg := range args {
		if mayBeConverted(arg) {
			set |= 1 << i
		}
	}
	return set
}

func mayBeConverted(arg any) bool {
	switch arg := arg.(type) {
	case []byte:
		return beyondASCII(arg)
	case string:
		return beyondASCII(arg)
	case Bytes:
		return slices.ContainsFunc(arg, beyondASCII)
	case Texts:
		return slices.ContainsFunc(arg, beyondASCII)
	}
	return false
}

func beyondASCII[T string | []byte](value T) bool {
	for i := range len(value) {
		if value[i] >= utf8.RuneSelf {
			return true
		}
	}
	return false
}

func encode(value any) []byte {
	raw, ok := value.([]byte)
	if !ok {
		raw = []byte(value.(string))
	}
	return base64.StdEncoding.AppendEncode([]byte{}, raw) // never nil, which is NULL
}

// SmallPacket is the least max_allowed_packet that every statement is to fit.
const SmallPacket = 1 << 20

// MayOverflow reports whether a bound statement may be over [SmallPacket]. It allows for
// a driver that writes the values into the text, and escapes every byte.
func MayOverflow(d dialect.Dialect, text string, values []any) bool {
	if !d.Has(dialect.PacketLimit) {
		return false
	}
	const perValue = 24 // an integer's digits, or a string's prefix and quotes
	size := len(text) + perValue*len(values)
	for _, value := range values {
		switch value := value.(type) {
		case []byte:
			size += 2 * len(value)
		case string:
			size += 2 * len(value)
		}
	}
	return size > SmallPacket
}

// MarkDivisible does what the word "divisible" in a header does. Call it before the statement is used.
func (s *Statement) MarkDivisible(d dialect.Dialect) { s.forms[d].divisible = true }

// Halves returns the arguments of two runs that do the work of one with args. It returns
// nil unless the statement is divisible and its lists have several elements.
func (s *Statement) Halves(d dialect.Dialect, args []any) [][]any {
	if !s.forms[d].divisible {
		return nil
	}
	first, second := slices.Clone(args), slices.Clone(args)
	divided := false
	for i, arg := range args {
		if l, ok := arg.(List); ok && l.length() > 1 {
			middle := l.length() / 2
			first[i], second[i], divided = l.slice(0, middle), l.slice(middle, l.length()), true
		}
	}
	if !divided {
		return nil
	}
	return [][]any{first, second}
}
