// Package trouble reports what a process cannot read or run in the tables. Such a
// thing has no caller to return an error to, and may trouble one host only. So it is
// logged there once, and stored for the doctor and the status page.
package trouble

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/host"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var files embed.FS

var (
	statement = stmt.Load(files)
	note      = statement("note")
	latest    = statement("latest")
)

const (
	// life is how long a trouble is shown after it was last met.
	life = 24 * time.Hour
	// refresh is how often one that goes on is stored again.
	refresh = time.Minute
	// maxKnown bounds a reporter's memory. Past it, troubles may be logged again.
	maxKnown = 10_000
	maxText  = 1024
)

// A Trouble is one that some process has met.
type Trouble struct {
	Subject, Cause string
	// Instance is the last process to meet it, and Age the time since.
	Instance string
	Age      time.Duration
}

// Subject names a thing of some sort in a namespace.
func Subject(sort, name, namespace string) string {
	if namespace == "" {
		return fmt.Sprintf("%s %.200q", sort, name)
	}
	return fmt.Sprintf("%s %.200q in namespace %q", sort, name, namespace)
}

// A Reporter remembers what it has reported. The zero value is ready to use.
type Reporter struct {
	mu     sync.Mutex
	stored map[[sha256.Size]byte]time.Time
}

// Report logs and stores a trouble. It runs a statement, so the caller must hold none of our connections.
func (r *Reporter) Report(ctx context.Context, s *store.Store, log *slog.Logger, subject string, cause error) {
	id := sha256.Sum256([]byte(subject + "\x00" + cause.Error()))
	first, due := r.see(id)
	if first {
		log.Error("sqllock: something that is stored cannot be read or run", "subject", subject, "error", cause)
	}
	if !due {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, pause.Stalled)
	defer cancel()
	_ = s.Quick(ctx, func(c *store.Conn) error { // it has been logged, and is stored when it is next met
		now, err := store.Now(ctx, c)
		if err == nil {
			_, err = c.Exec(ctx, note, id[:], clip(subject), clip(cause.Error()), clip(host.Label()), now.Add(life).UnixMicro())
		}
		return err
	})
}

func (r *Reporter) see(id [sha256.Size]byte) (first, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, known := r.stored[id]
	if known && time.Since(last) < refresh {
		return false, false
	}
	if r.stored == nil || len(r.stored) >= maxKnown {
		r.stored = map[[sha256.Size]byte]time.Time{}
	}
	r.stored[id] = time.Now()
	return !known, true
}

func clip(text string) []byte {
	return []byte(cmp.Or(strings.ToValidUTF8(text[:min(len(text), maxText)], "?"), "?"))
}

// Latest returns up to n troubles, the latest first.
func Latest(ctx context.Context, s *store.Store, n int) (found []Trouble, err error) {
	err = s.Run(ctx, func(c *store.Conn) error {
		found = nil
		now, err := store.Now(ctx, c)
		if err != nil {
			return err
		}
		return c.Query(ctx, latest, func(scan store.Scan) error {
			var t Trouble
			var expires int64
			err := scan(&t.Subject, &t.Cause, &t.Instance, &expires)
			t.Age = max(now.Sub(time.UnixMicro(expires))+life, 0)
			found = append(found, t)
			return err
		}, now.UnixMicro(), int64(n))
	})
	return found, err
}
