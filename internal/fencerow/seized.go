package fencerow

import (
	"database/sql"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"
)

var seizedBy sync.Map // weak.Pointer[sql.Tx] → *seized

// A seized is the txlocks that a transaction has taken. It may have given one up by a
// rollback to a savepoint, so this only says how to wait, and never that a key is held.
type seized struct {
	names sync.Map
	size  atomic.Int64
}

// seizedIn returns a set that lasts as long as tx, or a new one if that is nil.
func seizedIn(tx *sql.Tx) *seized {
	if tx == nil {
		return &seized{}
	}
	key := weak.Make(tx)
	set, known := seizedBy.LoadOrStore(key, &seized{})
	if !known {
		runtime.AddCleanup(tx, func(key weak.Pointer[sql.Tx]) { seizedBy.Delete(key) }, key)
	}
	return set.(*seized)
}

func (s *seized) add(name string) {
	if _, known := s.names.LoadOrStore(name, nil); !known {
		s.size.Add(1)
	}
}

func (s *seized) has(name string) bool {
	_, found := s.names.Load(name)
	return found
}

// besides returns any key but name.
func (s *seized) besides(name string) (other string, ok bool) {
	for key := range s.names.Range {
		if key != name {
			return key.(string), true
		}
	}
	return "", false
}
