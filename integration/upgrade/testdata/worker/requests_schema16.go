package main

import (
	"context"
	"fmt"
	"strings"
)

func init() {
	commands["unsettled"] = unsettled
	commands["settle"] = settle // ID RESULT
}

// unsettled answers with a line of "ID RUNNING" for each request.
func unsettled(ctx context.Context, _ []string) (string, error) {
	g, err := newGuard()
	if err != nil {
		return "", err
	}
	list, err := g.List(ctx)
	var lines strings.Builder
	for _, u := range list {
		fmt.Fprintln(&lines, u.ID, u.Running)
	}
	return lines.String(), err
}

func settle(ctx context.Context, args []string) (string, error) {
	g, err := newGuard()
	if err != nil {
		return "", err
	}
	return "", g.SettleID(ctx, args[0], []byte(args[1]))
}
