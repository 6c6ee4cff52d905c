package memory_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/lock/drivertest"
	"github.com/sqllock/sqllock/lock/memory"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) { drivertest.Run(t, memory.New()) }
