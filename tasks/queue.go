package tasks

import "github.com/sqllock/sqllock/internal/keys"

// generated starts the key that a request without one is given.
const generated = keys.Reserved + "task:"

// A queue is where the tables keep tasks of one kind. A kind has two, each the other's
// twin: one for ordered tasks, and one for the rest. A worker of a release that has no
// ordered tasks looks only at the second, and so cannot merge them.
type queue struct {
	kind    string
	ordered bool
	// stored is its queue column, and plain is that of the kind's unordered queue.
	stored, plain string
}

func (q *Queue) queueOf(kind string) queue {
	plain := keys.Within(q.namespace, kind)
	return queue{kind: kind, stored: plain, plain: plain}
}

func (q queue) twin() queue {
	q.ordered, q.stored = !q.ordered, q.plain
	if q.ordered {
		q.stored = keys.Child(q.plain, keys.Ordered, "")
	}
	return q
}

func (q queue) andTwin() []queue { return []queue{q, q.twin()} }

// source is the queue column of the requests that have its payloads.
func (q queue) source() string {
	if q.ordered {
		return keys.Child(q.plain, keys.Line, "")
	}
	return q.stored
}

// row spells a task's key as the tables have it.
func (q queue) row(key string) string { return keys.Child(q.stored, keys.Task, key) }

// key undoes row.
func (q queue) key(row string) string { return row[len(q.row("")):] }

// line spells the key of the ordered requests that wait for a task's row.
func (q queue) line(row string) string { return keys.Child(q.source(), keys.Task, q.key(row)) }

// settings is the row that has the kind's pause and rate. No task has the empty key.
func (q queue) settings() string { return keys.Child(q.plain, keys.Task, "") }

// keyOfRow undoes row and line, for any queue.
func keyOfRow(row string) string {
	_, tag, key := keys.Parent(row)
	if tag != keys.Task {
		_, _, key = keys.Parent(key)
	}
	return key
}

// announcing is the action of the requests that tell the queue of a run.
func (q queue) announcing() action {
	if q.ordered {
		return ring
	}
	return enqueue
}
