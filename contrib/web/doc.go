// Package web holds the idempotency adapters for Gin and Echo. It is a module of its
// own, so that the frameworks never reach the build of a program that uses neither.
//
// # Errors and second runs
//
//   - The handler returns an error to Echo: Under TxMiddleware, it rolls back, even after writing a success.
//     Echo answers the error. Under Middleware, Echo's HTTPErrorHandler is called at once, and its response is
//     stored. The error is returned too, so a handler of your own must skip a response that is Committed.
//   - The handler calls Gin's c.Error and writes nothing: Under TxMiddleware, it rolls back. Outer middleware
//     answers, or else the status is 500. Under Middleware the answer is the same, but the outcome is unknown.
//     To have it stored, put the middleware that renders errors after the adapter.
//
// With Gin, a handler may pass c as the context of any sqllock call, and a second run finds c as it first was.
// With Echo, values that a discarded run stored with c.Set are still there.
//
// Do not use echo.WrapMiddleware, or a Gin adapter that leaves c.Writer in place. With those, the middleware
// does not see the response, so it treats the handler as silent. If a success was written past TxMiddleware,
// the connection is broken off, although a status line that the handler flushed has already left. An adapter
// for another framework can report a handler's error with idempotency.Fail, and reset its own state for a
// second run with idempotency.OnDiscard.
package web
