package main

import (
	"os"
	_ "time/tzdata" // a static binary may have no zone files

	"github.com/sqllock/sqllock/cmd/sqllock/internal/cli"
	"github.com/sqllock/sqllock/cmd/sqllock/internal/procgroup"
)

func main() { procgroup.Main(func() int { return cli.Main(os.Args[1:]) }) }
