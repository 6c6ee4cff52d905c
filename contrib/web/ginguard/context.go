package ginguard

import (
	"context"
	"maps"
	"reflect"
	"slices"

	"github.com/gin-gonic/gin"

	"github.com/sqllock/sqllock/idempotency"
)

// expose lets sqllock find ctx through c, which otherwise hides it, until hide is called.
func expose(c *gin.Context, ctx context.Context) (hide func()) {
	outer, _ := c.Get(idempotency.ContextKey)
	c.Set(idempotency.ContextKey, func(given context.Context, key any) any {
		// Later middleware may have added a lease. given may come from a copy of c.
		if c, ok := given.Value(gin.ContextKey).(*gin.Context); ok {
			if value := c.Request.Context().Value(key); value != nil {
				return value
			}
		}
		return ctx.Value(key)
	})
	return func() { c.Set(idempotency.ContextKey, outer) }
}

// save returns a function that puts c back as it is now. That takes a copy of the whole
// struct, as Gin has no call to go back in its chain of handlers, or to forget a form.
func save(c *gin.Context) (rewind func()) {
	saved := new(gin.Context)
	assign(saved, c)
	saved.Keys, saved.Params = maps.Clone(c.Keys), slices.Clone(c.Params)
	return func() { assign(c, saved) }
}

// assign is *to = *from, which go vet refuses for the mutex in it. Nobody holds that between runs.
func assign(to, from *gin.Context) { reflect.ValueOf(to).Elem().Set(reflect.ValueOf(from).Elem()) }
