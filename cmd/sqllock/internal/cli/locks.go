package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqllock/sqllock/admin"
)

type lockRow struct {
	Namespace string    `json:"namespace"`
	Key       string    `json:"key"`
	KeyBase64 string    `json:"key_base64,omitempty"`
	Strategy  string    `json:"strategy"`
	Mode      string    `json:"mode"`
	Holder    string    `json:"holder"`
	Session   int64     `json:"session,omitempty"`
	HeldFor   float64   `json:"held_seconds"`
	Expires   time.Time `json:"expires,omitzero"`
	Waiters   int       `json:"waiters"`
	Evicted   bool      `json:"evicted"`
	Version   string    `json:"version"`
}

func (a *app) showLocks(locks []admin.Lock) error {
	rows := make([]lockRow, len(locks))
	for i, l := range locks {
		rows[i] = lockRow{l.Namespace, l.Key, exactBytes(l.Key), l.Strategy, string(l.Mode), l.Holder, l.Session, l.HeldFor.Seconds(), l.Expires, l.Waiters, l.Evicted, l.Version}
	}
	return show(a, rows, "KEY,NAMESPACE,STRATEGY,MODE,HOLDER,HELD FOR,EXPIRES,WAITERS", func(r lockRow) []string {
		expires := clock(r.Expires)
		if r.Session != 0 {
			expires = fmt.Sprint("with session ", r.Session)
		}
		if r.Evicted {
			r.Mode += ", evicted"
		}
		return []string{r.Key, r.Namespace, r.Strategy, r.Mode, r.Holder, span(r.HeldFor), expires, fmt.Sprint(r.Waiters)}
	})
}

func (a *app) lsCommand() *cobra.Command {
	return a.withJSON(&cobra.Command{
		Use:   "ls [KEY...]",
		Short: "List held locks, of every strategy and, without --namespace, every namespace",
		RunE: action(func(ctx context.Context, keys []string) error {
			db, err := a.connect(ctx)
			if err != nil {
				return err
			}
			locks, err := admin.Locks(ctx, db.Handle)
			if err != nil {
				return err
			}
			return a.showLocks(slices.DeleteFunc(locks, func(l admin.Lock) bool {
				return a.namespace != "" && l.Namespace != a.namespace || len(keys) > 0 && !slices.Contains(keys, l.Key)
			}))
		}),
	})
}

func (a *app) releaseCommand() *cobra.Command {
	var force bool
	var version string
	cmd := &cobra.Command{
		Use:   "release [flags] KEY",
		Short: "Take a lock away from its holders",
		Long: `Take a lock away from its holders, who are told that it is lost, and are fenced.

On uniquekey the key is free once the holder has heard, or its lease has run out.
On forupdate and advisory the holder's database session is ended. It exits 1 if
nobody holds the key.`,
		Args: cobra.ExactArgs(1),
		RunE: action(func(ctx context.Context, args []string) error {
			db, err := a.connect(ctx)
			if err != nil {
				return err
			}
			evicted, err := admin.Release(ctx, db.Handle, admin.Eviction{Namespace: a.namespace, Key: args[0], Force: force, IfVersion: version})
			switch {
			case errors.Is(err, admin.ErrNeedsForce):
				return usage("%w; pass --force", err)
			case errors.Is(err, admin.ErrChanged):
				return exit{exitUsage, err}
			case err != nil:
				return err
			case len(evicted) == 0:
				return exit{1, fmt.Errorf("nobody holds %q", args[0])}
			}
			return a.showLocks(evicted)
		}),
	}
	cmd.Flags().Var((*nonEmpty)(&version), "if-version", "only if the key's holders still have this `version`, from ls --json")
	cmd.Flags().BoolVar(&force, "force", false, "end an advisory holder's session, though it may hold other keys")
	return a.withJSON(cmd)
}
