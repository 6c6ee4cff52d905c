package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqllock/sqllock/idempotency"
)

func (a *app) withGuard(fn func(context.Context, *idempotency.Guard, []string) error) func(*cobra.Command, []string) error {
	return action(func(ctx context.Context, args []string) error {
		db, err := a.connect(ctx)
		if err != nil {
			return err
		}
		g, err := idempotency.New(db.Handle, idempotency.WithNamespace(a.namespace), idempotency.WithLogger(a.log))
		if err != nil {
			return exit{exitUsage, err}
		}
		defer g.Close(ctx)
		switch err := fn(ctx, g, args); {
		case errors.Is(err, idempotency.ErrInProgress):
			return exit{exitBusy, err}
		case errors.Is(err, idempotency.ErrNotUnknown), errors.Is(err, idempotency.ErrUnreadableResponse):
			return exit{exitUsage, err}
		default:
			return err
		}
	})
}

func (a *app) requestsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "requests",
		Short:   "List idempotent requests that are running or whose outcome is unknown, and settle or forget them",
		Example: "  sqllock requests\n  sqllock requests settle ID response.json\n  sqllock requests forget ID",
		Args:    cobra.NoArgs,
		RunE:    a.withGuard(a.listRequests),
	}
	var version string
	cmd.AddCommand(&cobra.Command{
		Use:   "settle ID FILE",
		Short: "Record that a request took effect; its retries get the content of FILE, or of standard input for -",
		Args:  cobra.ExactArgs(2),
		RunE: a.withGuard(func(ctx context.Context, g *idempotency.Guard, args []string) error {
			result, err := readInput(args[1], idempotency.MaxResult)
			if err != nil {
				return err
			}
			return g.SettleIf(ctx, idempotency.Unsettled{ID: args[0], Version: version}, result)
		}),
	}, &cobra.Command{
		Use:   "forget ID",
		Short: "Record that a request had no effect, so that its next retry runs",
		Args:  cobra.ExactArgs(1),
		RunE: a.withGuard(func(ctx context.Context, g *idempotency.Guard, args []string) error {
			return g.ForgetIf(ctx, idempotency.Unsettled{ID: args[0], Version: version})
		}),
	})
	for _, sub := range cmd.Commands() {
		sub.Flags().Var((*nonEmpty)(&version), "if-version", "only if the request still has this `version`, from requests --json")
	}
	return a.withJSON(cmd)
}

// readInput reads a file, or standard input for "-".
func readInput(name string, limit int64) (content []byte, err error) {
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return nil, exit{exitUsage, err}
		}
		defer file.Close()
	}
	if content, err = io.ReadAll(io.LimitReader(file, limit+1)); err != nil {
		return nil, exit{exitUsage, err}
	}
	if int64(len(content)) > limit {
		return nil, usage("%s is over the limit of %d bytes", file.Name(), limit)
	}
	return content, nil
}

func (a *app) listRequests(ctx context.Context, g *idempotency.Guard, _ []string) error {
	type row struct {
		ID      string    `json:"id"`
		State   string    `json:"state"`
		Age     float64   `json:"age_seconds,omitempty"`
		Label   string    `json:"label"`
		Error   string    `json:"error,omitempty"`
		Expires time.Time `json:"expires,omitzero"`
		Version string    `json:"version"`
	}
	list, err := g.List(ctx)
	if err != nil {
		return err
	}
	rows := make([]row, len(list))
	for i, u := range list {
		rows[i] = row{u.ID, "unknown", u.Age.Seconds(), u.Label, redact(u.Error), u.Expires, u.Version}
		if u.Running {
			rows[i].State = "running"
		}
	}
	return show(a, rows, "ID,STATE,AGE,LABEL,EXPIRES,ERROR", func(r row) []string {
		var age string
		if r.Age != 0 {
			age = span(r.Age)
		}
		return []string{r.ID, r.State, age, r.Label, clock(r.Expires), r.Error}
	})
}
