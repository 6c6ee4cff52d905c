package web_test

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	echo4 "github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/contrib/web/echo5guard"
	"github.com/sqllock/sqllock/contrib/web/echoguard"
	"github.com/sqllock/sqllock/contrib/web/ginguard"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
	"github.com/sqllock/sqllock/txlock"
)

// loseOnce places an order and spoils the request, and loses a race in its first run.
func (s *shop) loseOnce(w http.ResponseWriter, r *http.Request) (seen string, err error) {
	s.order(r)
	seen = fmt.Sprint(r.Header.Get("X-User"), " ", r.FormValue("item"), " ", r.URL.Path)
	r.Header.Del("X-User")
	r.URL.Path, r.Form["item"] = "/spoilt", nil
	return seen, txlock.Do(r.Context(), sqlitedb.New(s.pool), "stock", func(context.Context, *sql.Tx) error {
		if s.runs.Load() > 1 {
			return nil
		}
		w.Header().Set("Retry-After", "7")
		return fence.ErrStaleSnapshot
	})
}

var appsThatLoseOnce = map[string]func(*shop) http.Handler{
	"gin": func(s *shop) http.Handler {
		app := gin.New()
		app.Use(func(c *gin.Context) {
			c.Next()
			assert.Empty(s.t, c.Errors)
		}, ginguard.TxMiddleware(s.guard, func(*gin.Context) string { return "ann" }), func(c *gin.Context) {
			c.Set("visits", c.GetInt("visits")+1)
		})
		app.POST("/orders/:act", func(c *gin.Context) {
			assert.Equal(s.t, [2]any{1, "tea"}, [2]any{c.GetInt("visits"), c.PostForm("item")})
			if seen, err := s.loseOnce(c.Writer, c.Request); err != nil {
				_ = c.AbortWithError(http.StatusConflict, err)
			} else {
				c.String(http.StatusCreated, seen)
			}
		})
		return app
	},
	"echo4": func(s *shop) http.Handler {
		app := echo4.New()
		app.POST("/orders/:act", func(c echo4.Context) error {
			seen, err := s.loseOnce(c.Response(), c.Request())
			if err != nil {
				return err
			}
			return c.String(http.StatusCreated, seen)
		}, echoguard.TxMiddleware(s.guard, func(echo4.Context) string { return "ann" }))
		return app
	},
	"echo5": func(s *shop) http.Handler {
		app := echo5.New()
		app.POST("/orders/:act", func(c *echo5.Context) error {
			seen, err := s.loseOnce(c.Response(), c.Request())
			if err != nil {
				return err
			}
			return c.String(http.StatusCreated, seen)
		}, echo5guard.TxMiddleware(s.guard, func(*echo5.Context) string { return "ann" }))
		return app
	},
	"chi": func(s *shop) http.Handler {
		app := chi.NewRouter()
		app.Use(s.plain())
		app.Post("/create", func(http.ResponseWriter, *http.Request) { s.t.Error("the second run reached another handler") })
		app.Route("/orders", func(app chi.Router) {
			app.Post("/{act}", func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(s.t, "create", chi.URLParam(r, "act"))
				seen, err := s.loseOnce(w, r)
				if err != nil {
					http.Error(w, "try again", http.StatusInternalServerError)
					return
				}
				w.WriteHeader(http.StatusCreated)
				_, _ = io.WriteString(w, seen)
			})
		})
		return app
	},
}

func TestASecondRunGetsTheRequestAsItFirstWas(t *testing.T) {
	t.Parallel()
	for name, app := range appsThatLoseOnce {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := openShop(t, true, app)
			first, again, runs := s.twice("create")
			require.Equal(t, reply{status: http.StatusCreated, body: "ann tea /orders/create"}, first)
			first.replayed = true
			require.Equal(t, first, again)
			require.Equal(t, [2]int{2, 1}, [2]int{runs, s.orders("create")})
		})
	}
}

func TestGinsOwnContextJoinsTheTransaction(t *testing.T) {
	t.Parallel()
	s := openShop(t, true, func(s *shop) http.Handler {
		app := gin.New()
		app.POST("/orders/:act", ginguard.TxMiddleware(s.guard, func(*gin.Context) string { return "ann" }), func(c *gin.Context) {
			ours, ok := idempotency.TxFrom(c)
			if !assert.True(t, ok) {
				return
			}
			assert.NotEmpty(t, idempotency.IDFrom(c))
			assert.NoError(t, txlock.Do(c, sqlitedb.New(s.pool), "wallet", func(ctx context.Context, tx *sql.Tx) error {
				assert.Same(t, ours, tx)
				s.order(c.Request.WithContext(ctx))
				return nil
			}))
			if s.runs.Load() == 1 {
				c.Status(http.StatusConflict)
			} else {
				c.Status(http.StatusCreated)
			}
		})
		return app
	})
	first, again, _ := s.twice("create")
	require.Equal(t, [3]int{http.StatusConflict, http.StatusCreated, 1}, [3]int{first.status, again.status, s.orders("create")})
}

func TestGinsOwnContextHasTheLeaseOfLaterMiddleware(t *testing.T) {
	t.Parallel()
	locker, err := lock.New(memory.New())
	require.NoError(t, err)
	defer locker.Close(t.Context())
	s := openShop(t, true, func(s *shop) http.Handler {
		app := gin.New()
		app.POST("/orders/:act", ginguard.TxMiddleware(s.guard, func(*gin.Context) string { return "ann" }), func(c *gin.Context) {
			assert.NoError(t, locker.Do(c, "wallet", func(ctx context.Context) error {
				c.Request = c.Request.WithContext(ctx)
				c.Next()
				return nil
			}))
		}, func(c *gin.Context) {
			assert.NoError(t, fence.Do(c, sqlitedb.New(s.pool), func(context.Context, *sql.Tx) error { return nil }))
			c.Status(http.StatusCreated)
		})
		return app
	})
	require.Equal(t, http.StatusCreated, s.send("POST", "create", "ann", "k").status)
}
