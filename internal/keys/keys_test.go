package keys

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sqllock/sqllock/lock/driver"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line may choose another
	os.Exit(m.Run())
}

// text is short and made of the bytes that the spelling gives a meaning.
func text(least int) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom([]byte("\x00\x00\x00:#qr1\xff")), least, 5), func(b []byte) string { return string(b) })
}

// An inverse also shows that no two inputs share a spelling.
func TestDecodeUndoesEncode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		namespace, key := text(0).Draw(t, "namespace"), text(1).Draw(t, "key")
		encoded := Encode(namespace, key)
		for stored, tag := range map[string]Tag{
			encoded:                      0,
			Within(namespace, key):       0,
			Slot(encoded, 7):             Permit,
			Child(encoded, Reader, "ID"): Reader,
			Child(encoded, Ticket, "ID"): Ticket,
		} {
			gotNamespace, gotKey := Decode(stored)
			_, gotTag, _ := Parent(stored)
			require.Equal(t, []any{namespace, key, tag}, []any{gotNamespace, gotKey, gotTag})
		}
	})
}

// Every way to split every short string into a namespace and a key.
func TestSpellingsAreDistinctAndRangesHoldOnlyTheirOwn(t *testing.T) {
	words := []string{""}
	for i := 0; len(words[i]) < 5; i++ {
		for _, b := range "\x00:r" {
			words = append(words, words[i]+string(b))
		}
	}
	type input struct {
		namespace, key string
		reader         bool
	}
	all := map[string]input{}
	for _, word := range words {
		for cut := range len(word) {
			namespace, key := word[:cut], word[cut:]
			encoded := Encode(namespace, key)
			for stored, reader := range map[string]bool{encoded: false, Child(encoded, Reader, "ID"): true} {
				if other, taken := all[stored]; taken {
					t.Fatalf("%q spells both %#v and %q in %q", stored, other, key, namespace)
				}
				all[stored] = input{namespace, key, reader}
			}
		}
	}
	for _, word := range words[1:13] {
		within := func(stored string, after, before []byte) bool {
			return string(after) < stored && stored < string(before)
		}
		for stored, in := range all {
			after, before := Children(Encode("", word), Reader)
			require.Equal(t, in == input{"", word, true}, within(stored, after, before))
			after, before = Namespace(word)
			require.Equal(t, in.namespace == word, within(stored, after, before))
		}
	}
}

func TestPlainKeysAreStoredAsTheyAre(t *testing.T) {
	require.Equal(t, "orders:42 é", Slot(Encode("", "orders:42 é"), 0))
}

func TestTheLongestSpellingFitsADriver(t *testing.T) {
	longest := Encode(strings.Repeat("\x00", MaxNamespace), strings.Repeat("\x00", MaxKey))
	require.LessOrEqual(t, len(Slot(longest, 1<<30)), driver.MaxKeyLen)
}
