// Package otelsqllock makes OpenTelemetry spans for sqllock's locks, jobs, tasks and
// idempotent requests.
//
//	client, err := sqllock.Open(ctx, db, sqllock.WithTracer(otelsqllock.New(otel.GetTracerProvider())))
package otelsqllock

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/tracing"
)

const (
	scope       = "github.com/sqllock/sqllock/contrib/otelsqllock"
	traceparent = "traceparent"
	// maxKeys bounds the keys on one span.
	maxKeys = 16
)

// New returns a tracer that makes its spans with provider.
func New(provider trace.TracerProvider) tracing.Tracer { return tracer{provider.Tracer(scope)} }

type tracer struct{ otel trace.Tracer }

func (t tracer) Start(ctx context.Context, s tracing.Span) (context.Context, func(string, error)) {
	name, opts := "sqllock."+string(s.Kind), []trace.SpanStartOption{trace.WithAttributes(attributes(s)...)}
	if s.Kind == tracing.Job || s.Kind == tracing.Task {
		// The context of Run lasts as long as the process, and is no parent for each run.
		name += " " + text(s.Name)
		opts = append(opts, trace.WithNewRoot(), trace.WithSpanKind(trace.SpanKindConsumer), trace.WithLinks(links(s.Origins)...))
	}
	ctx, span := t.otel.Start(ctx, name, opts...)
	return ctx, func(outcome string, err error) {
		if errors.Is(err, lock.ErrBusy) && s.Kind == tracing.LockWait {
			outcome, err = "busy", nil // an answer, not a failure
		}
		if outcome != "" {
			span.SetAttributes(attribute.String("sqllock.outcome", outcome))
		}
		if err != nil && outcome != string(idempotency.InProgress) {
			span.SetStatus(codes.Error, text(err.Error()))
			span.SetAttributes(attribute.String("error.type", errorType(err)))
		}
		span.End()
	}
}

// knownErrors name failures for error.type. The first that matches counts.
var knownErrors = []struct {
	err  error
	name string
}{
	{lock.ErrLost, "lost"},
	{lock.ErrBusy, "busy"},
	{idempotency.ErrUnknownOutcome, "unknown_outcome"},
	{idempotency.ErrMismatch, "mismatch"},
	{lock.ErrUnavailable, "unavailable"},
	{lock.ErrUnsupported, "unsupported"},
	{lock.ErrFull, "full"},
	{lock.ErrClosed, "closed"},
	{context.DeadlineExceeded, "timeout"},
	{context.Canceled, "canceled"},
}

// errorType has few results, as backends group by it. For an error of the application's it
// is the type of the innermost cause.
func errorType(err error) string {
	for _, known := range knownErrors {
		if errors.Is(err, known.err) {
			return known.name
		}
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}

// text keeps a key that is not UTF-8 from making an exporter refuse its whole batch.
func text(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func attributes(s tracing.Span) (all []attribute.KeyValue) {
	if s.Namespace != "" {
		all = append(all, attribute.String("sqllock.namespace", text(s.Namespace)))
	}
	if s.Kind == tracing.Rerun {
		all = append(all, attribute.String("sqllock.cause", s.Name))
	} else if s.Name != "" {
		all = append(all, attribute.String("sqllock.name", text(s.Name)))
	}
	if keys := slices.Clone(s.Keys[:min(len(s.Keys), maxKeys)]); len(keys) > 0 {
		for i, key := range keys {
			keys[i] = text(key)
		}
		all = append(all, attribute.StringSlice("sqllock.keys", keys))
	}
	if s.Attempt > 0 {
		all = append(all, attribute.Int("sqllock.attempt", s.Attempt))
	}
	if !s.Tick.IsZero() {
		all = append(all, attribute.String("sqllock.tick", s.Tick.Format(time.RFC3339)))
	}
	return all
}

func (tracer) Origin(ctx context.Context) string {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[traceparent]
}

func links(origins []string) (all []trace.Link) {
	for _, origin := range origins {
		link := trace.LinkFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{traceparent: origin}))
		if link.SpanContext.IsValid() {
			all = append(all, link)
		}
	}
	return all
}

// unsampled returns the parent for a statement that belongs to no trace. A sampler that follows
// the parent drops it. So does one that goes by a ratio, as the id's second half is among the
// highest. Under any other, each statement has a trace of its own.
func unsampled() trace.SpanContext {
	const highest = 0xffffffffff << 24
	var c trace.SpanContextConfig
	binary.BigEndian.PutUint64(c.TraceID[:8], rand.Uint64())
	binary.BigEndian.PutUint64(c.TraceID[8:], rand.Uint64()|highest)
	binary.BigEndian.PutUint64(c.SpanID[:], rand.Uint64()|1)
	return trace.NewSpanContext(c)
}

type backgroundKey struct{}

func (tracer) Statement(ctx context.Context) context.Context {
	if trace.SpanFromContext(ctx).IsRecording() {
		return ctx
	}
	parent := unsampled()
	return context.WithValue(trace.ContextWithSpanContext(ctx, parent), backgroundKey{}, parent.TraceID())
}

// Background reports whether ctx is that of one of sqllock's statements that belong to
// no trace. It is for a driver's span filter, where the sampler ignores the parent.
func Background(ctx context.Context) bool {
	return ctx.Value(backgroundKey{}) == trace.SpanContextFromContext(ctx).TraceID()
}
