// Package echo5guard puts an idempotency guard in front of the handlers of Echo v5.
package echo5guard

import (
	"maps"
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/sqllock/sqllock/contrib/web/internal/bridge"
	"github.com/sqllock/sqllock/idempotency"
)

// Middleware is [idempotency.Guard.Middleware] for Echo. An error that the handler
// returns goes to Echo's HTTPErrorHandler at once, so that its response is stored.
// The error is then returned too, with the response already committed.
func Middleware(g *idempotency.Guard, scope func(*echo.Context) string, opts ...idempotency.Option) echo.MiddlewareFunc {
	return adapt(bridge.New(g.Middleware, scope != nil, opts), scope, false)
}

// TxMiddleware is [idempotency.Guard.TxMiddleware] for Echo. An error that the
// handler returns rolls back, discards any success that it has written, and is
// returned for Echo to answer.
func TxMiddleware(g *idempotency.Guard, scope func(*echo.Context) string, opts ...idempotency.Option) echo.MiddlewareFunc {
	return adapt(bridge.New(g.TxMiddleware, scope != nil, opts), scope, true)
}

func adapt(b bridge.Bridge, scope func(*echo.Context) string, inTx bool) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) (err error) {
			client, request := c.Response(), c.Request()
			restore := func() { c.SetResponse(client); c.SetRequest(request) }
			defer restore()

			call := &bridge.Call{
				Scope:     func(r *http.Request) string { c.SetRequest(r); return scope(c) },
				Unguarded: func(r *http.Request) { c.SetRequest(r); err = next(c) },
			}
			call.Guarded = func(w http.ResponseWriter, r *http.Request) error {
				defer restore()
				idempotency.OnDiscard(r.Context(), func() {
					err = nil
					clear(c.QueryParams()) // Echo parses them once
					maps.Copy(c.QueryParams(), request.URL.Query())
				})
				response := echo.NewResponse(w, c.Logger())
				c.SetResponse(response)
				c.SetRequest(r)
				err = next(c)
				switch {
				case err == nil:
				case inTx && (!response.Committed || response.Status < http.StatusBadRequest):
					call.Succeeded = response.Committed
					return err
				case !response.Committed:
					c.Echo().HTTPErrorHandler(c, err)
				}
				return nil
			}
			_ = b.Serve(client, request, call) // it is err
			return err
		}
	}
}
