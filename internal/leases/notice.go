package leases

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/lock/driver"
)

// A Notice is a row that tells others of something, such as who leads, and excludes
// nobody. It is renewed until it is withdrawn, and written again if it has expired.
// It takes no goroutine between renewals.
type Notice struct {
	Table *Table
	TTL   time.Duration
	// Key returns the row's key before each write. An error puts the write off.
	Key func(ctx context.Context, owner string) (string, error)
	// Verify, if set, is called before each renewal. An error withdraws the notice.
	Verify func() error

	mu         sync.Mutex
	timer      *time.Timer // stopped while refresh runs
	row        *Grant      // belongs to refresh while that runs
	refreshing bool
	withdrawn  bool
}

// Post writes the row now. After an error there is nothing to withdraw.
func (n *Notice) Post(ctx context.Context) error {
	err := n.write(ctx)
	if err == nil {
		n.PostAfter(n.TTL / 4)
	}
	return err
}

// PostAfter writes the row in the background after d, unless it is withdrawn first.
func (n *Notice) PostAfter(d time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.timer = time.AfterFunc(d, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if !n.withdrawn { // under the mutex, so that a Close which follows Withdraw waits for it
			n.refreshing = true
			n.Table.tasks.Go(n.refresh)
		}
	})
}

// Withdraw removes the row in the background.
func (n *Notice) Withdraw() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.timer.Stop()
	n.withdrawn = true
	if !n.refreshing { // or else refresh will drop it
		n.drop()
	}
}

func (n *Notice) write(ctx context.Context) error {
	owner := rand.Text()
	key, err := n.Key(ctx, owner)
	if err == nil {
		n.row, err = n.Table.Take(ctx, key, owner, n.TTL)
	}
	return err
}

func (n *Notice) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, n.TTL/2)
	defer cancel()
	valid := n.Verify == nil || n.Verify() == nil
	if valid && n.row != nil && errors.Is(n.Table.notices.Do(ctx, n.row), driver.ErrLost) {
		_ = n.row.Release(ctx) // so that it no longer counts as active
		n.row = nil
	}
	if valid && n.row == nil {
		_ = n.write(ctx) // the next refresh tries again
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	n.refreshing = false
	if n.withdrawn || !valid {
		n.drop()
	} else {
		n.timer.Reset(n.TTL / 4)
	}
}

// renewNotices has one statement for each TTL. A client may have thousands of notices,
// and a statement each would keep its leases' renewals waiting.
func renewNotices(ctx context.Context, calls []*batch.Call[*Grant]) {
	byTTL := map[time.Duration][]*batch.Call[*Grant]{}
	for _, c := range calls {
		byTTL[c.Item.ttl] = append(byTTL[c.Item.ttl], c)
	}
	for _, same := range byTTL {
		for i, err := range Renew(ctx, items(same)) {
			same[i].Answer(err)
		}
	}
}

func (n *Notice) drop() {
	if row := n.row; row != nil {
		n.row = nil
		n.Table.tasks.Go(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, n.TTL)
			defer cancel()
			_ = row.Release(ctx) // or else it expires
		})
	}
}
