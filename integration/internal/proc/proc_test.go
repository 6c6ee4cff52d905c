package proc_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/proc"
)

const patience = 10 * time.Second

func TestMain(m *testing.M) {
	proc.Register("echo", func(args []string) error {
		fmt.Println("ready", args)
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			fmt.Println("echo", in.Text())
		}
		return nil
	})
	proc.Register("fail", func([]string) error {
		fmt.Println("last words")
		return errors.New("failed")
	})
	proc.Dispatch()
	m.Run()
}

func TestStopAndContinue(t *testing.T) {
	p := proc.Start(t, "echo", "-a", "b")
	p.Expect("ready", patience)
	p.Stop()
	p.Send("one")
	_, err := p.Await("echo", 100*time.Millisecond)
	require.Error(t, err)

	p.Continue()
	p.Send("two")
	assert.Equal(t, "echo one", p.Expect("echo", patience))
	assert.Equal(t, "echo two", p.Expect("echo", patience))
	assert.Equal(t, []string{"ready [-a b]", "echo one", "echo two"}, p.Lines())
}

func TestSignals(t *testing.T) {
	p := proc.Start(t, "echo")
	p.Stop()
	p.Kill()
	assert.EqualError(t, p.Wait(), "signal: killed")

	p = proc.Start(t, "echo")
	p.Expect("ready", patience)
	p.Terminate()
	assert.EqualError(t, p.Wait(), "signal: terminated")
}

func TestExit(t *testing.T) {
	p := proc.Start(t, "fail")
	assert.EqualError(t, p.Wait(), "exit status 1")
	p.Expect("last words", patience)
	_, err := p.Await("more", patience)
	assert.ErrorContains(t, err, "exited")
}
