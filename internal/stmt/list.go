package stmt

import (
	"encoding/hex"
	"math/bits"
	"strconv"
	"strings"
)

// A List is an argument with one element for each row of a batch.
type List interface {
	length() int
	at(i int) any
	slice(from, to int) List
	// array is the Postgres text form, which every driver can send.
	array() string
}

// Bytes is a list for a bytea, VARBINARY or BLOB column.
type Bytes []string

// Texts is a list of text.
type Texts []string

// Ints is a list of integers.
type Ints []int64

// Padded returns the length that a list of n is bound with outside Postgres.
// There are four lengths from each power of two to the next.
func Padded(n int) int {
	step := max(1<<bits.Len(uint(n-1))/8, 1)
	return (n + step - 1) / step * step
}

func (l Bytes) length() int             { return len(l) }
func (l Bytes) at(i int) any            { return []byte(l[i]) }
func (l Bytes) slice(from, to int) List { return l[from:to] }
func (l Bytes) array() string {
	return array(l, 2*size(l)+6*len(l), func(b []byte, s string) []byte {
		return append(hex.AppendEncode(append(b, `"\\x`...), []byte(s)), '"')
	})
}

var quoted = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func (l Texts) length() int             { return len(l) }
func (l Texts) at(i int) any            { return l[i] }
func (l Texts) slice(from, to int) List { return l[from:to] }
func (l Texts) array() string {
	return array(l, size(l)+3*len(l), func(b []byte, s string) []byte {
		return append(append(append(b, '"'), quoted.Replace(s)...), '"')
	})
}

func (l Ints) length() int             { return len(l) }
func (l Ints) at(i int) any            { return l[i] }
func (l Ints) slice(from, to int) List { return l[from:to] }
func (l Ints) array() string {
	return array(l, 17*len(l), func(b []byte, n int64) []byte { return strconv.AppendInt(b, n, 10) })
}

func size(list []string) (bytes int) {
	for _, s := range list {
		bytes += len(s)
	}
	return bytes
}

func array[T any](list []T, likelySize int, add func([]byte, T) []byte) string {
	b := append(make([]byte, 0, likelySize+1), '{')
	for i, v := range list {
		if i > 0 {
			b = append(b, ',')
		}
		b = add(b, v)
	}
	return string(append(b, '}'))
}
