// Package typed carries a user's value as JSON, in a task's payload or a schedule's argument.
package typed

import (
	"encoding/json"
	"fmt"
	"reflect"
)

// Encode refuses a struct of which JSON would keep nothing.
func Encode[T any](value T) ([]byte, error) {
	text, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("a %T cannot be written as JSON: %w", value, err)
	}
	if string(text) == "{}" && hidesEveryField(reflect.TypeOf(value)) {
		return nil, fmt.Errorf("a %T has no exported field, so JSON would lose its value", value)
	}
	return text, nil
}

func hidesEveryField(t reflect.Type) bool {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct {
		return false
	}
	for _, field := range reflect.VisibleFields(t) {
		if field.IsExported() {
			return false
		}
	}
	return t.NumField() > 0
}

// Decode ignores fields that T lacks, as a newer build may have written them.
func Decode[T any](text []byte) (value T, err error) {
	if err := json.Unmarshal(text, &value); err != nil {
		return value, fmt.Errorf("it is not the JSON of a %v: %w", reflect.TypeFor[T](), err)
	}
	return value, nil
}
