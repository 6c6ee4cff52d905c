package store

import (
	"database/sql"
	"reflect"
)

// Statements go through the transaction that a caller has passed, whatever it wraps.
// The exceptions are two types that we know. This file reads exported fields only.

// bypassORM returns the transaction inside one of GORM's that prepares every statement,
// which a pooler forbids, or inside one of bun's, which drops the arguments.
func bypassORM(tx Execer) Execer {
	if _, plain := tx.(*sql.Tx); plain {
		return tx
	}
	v := reflect.Indirect(reflect.ValueOf(tx))
	if !v.IsValid() {
		return tx
	}
	switch v.Type().PkgPath() + "." + v.Type().Name() {
	case "gorm.io/gorm.PreparedStmtTX", "github.com/uptrace/bun.Tx":
		if inner := embeddedTx(tx); inner != nil {
			return inner
		}
	}
	return tx
}

// Unwrapped returns the *sql.Tx that tx is, or embeds beside no other transaction, as
// those of sqlx, GORM and bun do. Otherwise it returns nil. It is for recognising a
// transaction of ours.
func Unwrapped(tx Execer) *sql.Tx {
	for range maxWrappers {
		if plain, ok := tx.(*sql.Tx); ok {
			return plain
		}
		tx = embeddedTx(tx)
	}
	return nil
}

var committer = reflect.TypeFor[interface {
	Execer
	Commit() error
}]()

// embeddedTx returns the only transaction among a struct's fields, if it is embedded and exported.
func embeddedTx(wrapper Execer) (inner Execer) {
	s := reflect.Indirect(reflect.ValueOf(wrapper))
	if s.Kind() != reflect.Struct {
		return nil
	}
	for field, value := range s.Fields() {
		if !field.Type.Implements(committer) {
			continue
		}
		if inner != nil || !field.Anonymous || !field.IsExported() || value.IsZero() {
			return nil
		}
		inner = value.Interface().(Execer)
	}
	return inner
}
