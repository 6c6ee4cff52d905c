// Package ginguard puts an idempotency guard in front of Gin's handlers.
//
// A handler that records an error with c.Error and writes nothing has failed. Its
// response is left to outer middleware, and has status 500 unless one sets another.
//
// A guarded handler may pass its *gin.Context to any sqllock call, in place of the
// request's context. The engine needs no setting for that.
package ginguard

import (
	"net/http"

	"github.com/gin-gonic/gin"

	"github.com/sqllock/sqllock/contrib/web/internal/bridge"
	"github.com/sqllock/sqllock/idempotency"
)

// Middleware is [idempotency.Guard.Middleware] for Gin. A response that outer
// middleware writes cannot be stored, so the outcome of such a request is unknown.
// Put middleware that renders errors after this one, to have them replayed.
func Middleware(g *idempotency.Guard, scope func(*gin.Context) string, opts ...idempotency.Option) gin.HandlerFunc {
	return adapt(bridge.New(g.Middleware, scope != nil, opts), scope)
}

// TxMiddleware is [idempotency.Guard.TxMiddleware] for Gin. The handler finds its
// transaction with idempotency.TxFrom(c). A handler that is run again finds c as it
// first was.
func TxMiddleware(g *idempotency.Guard, scope func(*gin.Context) string, opts ...idempotency.Option) gin.HandlerFunc {
	return adapt(bridge.New(g.TxMiddleware, scope != nil, opts), scope)
}

func adapt(b bridge.Bridge, scope func(*gin.Context) string) gin.HandlerFunc {
	return func(c *gin.Context) {
		client, request := c.Writer, c.Request
		ran, returned := false, false
		defer func() {
			// Otherwise Gin would go on to the handlers, unguarded.
			c.Writer, c.Request = client, request
			if !ran || !returned {
				c.Abort()
			}
		}()
		held := &writer{size: unwritten}
		err := b.Serve(client, request, &bridge.Call{
			Scope:     func(r *http.Request) string { c.Request = r; return scope(c) },
			Unguarded: func(r *http.Request) { ran, c.Request = true, r; c.Next() },
			Guarded: func(w http.ResponseWriter, r *http.Request) error {
				earlier, rewind := len(c.Errors), save(c)
				idempotency.OnDiscard(r.Context(), func() { rewind(); ran = false })
				defer expose(c, r.Context())()
				*held = writer{ResponseWriter: w, size: unwritten}
				ran, c.Writer, c.Request = true, held, r
				c.Next()
				if len(c.Errors) > earlier && !held.Written() {
					return c.Errors.Last()
				}
				if held.status != 0 {
					held.WriteHeaderNow()
				}
				return nil
			},
		})
		returned = true
		if err == nil {
			return
		}
		if held.status < http.StatusBadRequest {
			held.status = http.StatusInternalServerError
		}
		client.WriteHeader(held.status) // Gin sends it last, so outer middleware can change it
	}
}
