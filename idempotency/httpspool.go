package idempotency

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"
)

const (
	// smallSpool is what any spool may keep in memory: about the cost of its connection.
	smallSpool = 32 << 10
	// largeSpool is what one may keep there while spoolBudget lasts.
	largeSpool = 1 << 20
	// spoolBudget is shared by the whole process.
	spoolBudget = 32 << 20
)

var (
	spooled  atomic.Int64 // the part of spoolBudget in use
	errSpool = errors.New("sqllock: a body could not be kept in a temporary file; check TMPDIR")
)

// A spool keeps a body in memory, or else in a private temporary file.
type spool struct {
	memory   []byte
	reserved int64
	file     *os.File
	linked   bool // the file still has its name
	size     int64
}

func (s *spool) Write(p []byte) (n int, err error) {
	size := len(s.memory) + len(p)
	if s.file == nil && (size > largeSpool || !s.grow(size)) {
		// Without a usable folder, the budget may still have room.
		if err := s.spill(); err != nil && !s.grow(size) {
			return 0, fmt.Errorf("%w: %w", errSpool, err)
		}
	}
	if s.file == nil {
		s.memory, n = append(s.memory, p...), len(p)
	} else if n, err = s.file.Write(p); err != nil {
		err = fmt.Errorf("%w: %w", errSpool, err)
	}
	s.size += int64(n)
	return n, err
}

// grow makes room in memory, if the budget allows.
func (s *spool) grow(size int) bool {
	if size <= cap(s.memory) {
		return true
	}
	size = max(size, 2*cap(s.memory))
	if more := int64(size-smallSpool) - s.reserved; more > 0 {
		if spooled.Add(more) > spoolBudget {
			spooled.Add(-more)
			return false
		}
		s.reserved += more
	}
	s.memory = append(make([]byte, 0, size), s.memory...)
	return true
}

func (s *spool) spill() error {
	file, err := os.CreateTemp("", "sqllock-body-")
	if err != nil {
		return err
	}
	// Where an open file can lose its name, not even a crash leaves it behind.
	s.file, s.linked = file, os.Remove(file.Name()) != nil
	if _, err := file.Write(s.memory); err != nil {
		s.closeFile()
		return err
	}
	s.freeMemory()
	return nil
}

// reader returns a reader of its own, from the start.
func (s *spool) reader() io.Reader {
	if s.file != nil {
		return io.NewSectionReader(s.file, 0, s.size)
	}
	return bytes.NewReader(s.memory)
}

func (s *spool) close() {
	s.freeMemory()
	s.closeFile()
	s.size = 0
}

func (s *spool) freeMemory() {
	spooled.Add(-s.reserved)
	s.memory, s.reserved = nil, 0
}

func (s *spool) closeFile() {
	if s.file == nil {
		return
	}
	s.file.Close()
	if s.linked {
		os.Remove(s.file.Name())
	}
	s.file = nil
}
