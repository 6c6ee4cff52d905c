// Package instances keeps the rows in which live instances say what they can run.
// An instance renews its rows, and those of a dead one expire.
package instances

import (
	"context"
	"embed"
	"strconv"
	"time"

	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var files embed.FS

var (
	statement = stmt.Load(files)
	write     = statement("write")
	renew     = statement("renew")
	remove    = statement("remove")
	live      = statement("live")
	read      = statement("read")
)

// Life is how long a row lasts unless it is renewed, which is due after a third of that.
// Its floor keeps renewals rare when a locker's TTL is short.
func Life(ttl time.Duration) time.Duration { return max(ttl, 10*time.Second) }

// own returns the bounds of the rows of an instance, each of which is its key, a slash and a number.
func own(instance string) (after, before []byte) {
	return []byte(instance + "/"), []byte(instance + "0")
}

// Write stores one of an instance's rows. Its version must differ from the last.
func Write(ctx context.Context, q store.Querier, instance string, row int, text []byte, version int64, expires time.Time) error {
	_, err := q.Exec(ctx, write, []byte(instance+"/"+strconv.Itoa(row)), text, version, expires.UnixMicro())
	return err
}

// Renew returns how many of an instance's rows are still there.
func Renew(ctx context.Context, q store.Querier, instance string, expires time.Time) (int, error) {
	after, before := own(instance)
	result, err := q.Exec(ctx, renew, after, before, expires.UnixMicro())
	return int(result.Rows), err
}

// Leave deletes an instance's rows, if it can in a second. Otherwise they expire.
func Leave(s *store.Store, instance string) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	after, before := own(instance)
	_ = s.Quick(ctx, func(c *store.Conn) error {
		_, err := c.Exec(ctx, remove, after, before)
		return err
	})
}

// Live returns the version of each row in a range that has not expired.
func Live(ctx context.Context, q store.Querier, after, before []byte, now time.Time) (map[string]int64, error) {
	versions := map[string]int64{}
	err := q.Query(ctx, live, func(scan store.Scan) error {
		var row string
		var version int64
		err := scan(&row, &version)
		versions[row] = version
		return err
	}, after, before, now.UnixMicro())
	return versions, err
}

// Read returns a row's JSON array, which is empty if the row has gone.
func Read(ctx context.Context, q store.Querier, row string) ([]byte, error) {
	text := []byte("[]")
	err := q.Query(ctx, read, store.Into(&text), []byte(row))
	return text, err
}
