package tasks

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/sqllock/sqllock/internal/typed"
	"github.com/sqllock/sqllock/internal/work"
	"github.com/sqllock/sqllock/sqldb"
)

// A Kind names tasks whose payload is a T, as JSON. Declare it once, and use it at both ends:
//
//	const receipt = tasks.Kind[Receipt]("receipt")
//
// A task whose payload does not decode is dead at once, with the cause as its error. Fields
// that T lacks are ignored, so a deploy may add some.
type Kind[T any] string

// Handle is [Queue.Handle] for a function that is given the task's value.
func (k Kind[T]) Handle(q *Queue, fn func(context.Context, Task, T) error, opts ...HandlerOption) error {
	if fn == nil {
		return q.Handle(string(k), nil)
	}
	return q.Handle(string(k), func(ctx context.Context, task Task) error {
		value, err := k.decode(task)
		if err != nil {
			return err
		}
		return fn(ctx, task, value)
	}, opts...)
}

// HandleTx is [Queue.HandleTx] for a function that is given the task's value.
func (k Kind[T]) HandleTx(q *Queue, fn func(context.Context, *sql.Tx, Task, T) error, opts ...HandlerOption) error {
	if fn == nil {
		return q.HandleTx(string(k), nil)
	}
	return q.HandleTx(string(k), func(ctx context.Context, tx *sql.Tx, task Task) error {
		value, err := k.decode(task)
		if err != nil {
			return err
		}
		return fn(ctx, tx, task, value)
	}, opts...)
}

func (Kind[T]) decode(task Task) (T, error) {
	value, err := typed.Decode[T](task.Payload)
	if err != nil {
		err = work.Permanent(fmt.Errorf("sqllock: the payload cannot be read: %w", err))
	}
	return value, err
}

// Enqueue is [Queue.Enqueue] for a value. The key may be empty.
func (k Kind[T]) Enqueue(ctx context.Context, q *Queue, key string, value T, opts ...EnqueueOption) error {
	request, err := k.Request(key, value)
	if err != nil {
		return err
	}
	return q.Enqueue(ctx, request, opts...)
}

// EnqueueIn is [Queue.EnqueueIn] for a value.
func (k Kind[T]) EnqueueIn(ctx context.Context, q *Queue, tx sqldb.Tx, key string, value T, opts ...EnqueueOption) error {
	request, err := k.Request(key, value)
	if err != nil {
		return err
	}
	return q.EnqueueIn(ctx, tx, request, opts...)
}

// Request returns the request for a value, for [Queue.EnqueueAll].
func (k Kind[T]) Request(key string, value T) (Request, error) {
	payload, err := typed.Encode(value)
	if err != nil {
		return Request{}, fmt.Errorf("%w: kind %q: %w", ErrInvalid, string(k), err)
	}
	return Request{Kind: string(k), Key: key, Payload: payload}, nil
}
