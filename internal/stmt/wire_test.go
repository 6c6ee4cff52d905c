package stmt

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/internal/dialect"
)

var lists = Read(fstest.MapFS{"all.sql": {Data: []byte(`
-- name: parts(keys, ids, note) divisible
PUT /*[*/(:keys, :ids)/*]*/ :note;
-- name: whole(keys)
PUT /*[*/:keys/*]*/;
`)}})

func TestOnlyArgumentsBeyondASCIIAreEncoded(t *testing.T) {
	parts := lists.Named("parts")
	text, values := parts.Bind(dialect.MySQL, Bytes{"", "\xff"}, Ints{1, 2}, []byte(nil))
	require.Equal(t, "PUT (FROM_BASE64(?), ?),(FROM_BASE64(?), ?) ?", text)
	require.Equal(t, []any{[]byte{}, int64(1), []byte("/w=="), int64(2), []byte(nil)}, values)

	text, values = parts.Bind(dialect.MySQL, Bytes{"a", "b"}, Ints{1, 2}, "é")
	require.Equal(t, "PUT (?, ?),(?, ?) FROM_BASE64(?)", text)
	require.Equal(t, []byte("w6k="), values[4])

	text, _ = parts.Bind(dialect.SQLite, Bytes{"\xff"}, Ints{1}, "é")
	require.Equal(t, "PUT (?, ?) ?", text)
}

func TestHalves(t *testing.T) {
	require.Equal(t, [][]any{{Bytes{"a"}, Ints{1}, "n"}, {Bytes{"b", "c"}, Ints{2, 3}, "n"}},
		lists.Named("parts").Halves(dialect.MySQL, []any{Bytes{"a", "b", "c"}, Ints{1, 2, 3}, "n"}))
	require.Nil(t, lists.Named("parts").Halves(dialect.MySQL, []any{Bytes{"a"}, Ints{1}, "n"}))
	require.Nil(t, lists.Named("whole").Halves(dialect.MySQL, []any{Bytes{"a", "b"}}))
}
