package main

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/sqllocktest"
	"github.com/sqllock/sqllock/tasks"
)

func TestAnOrderIsPlacedOnce(t *testing.T) {
	db, mux, sent := sqllocktest.New(t), http.NewServeMux(), 0
	client := db.Client(sqllock.WithTaskOptions(tasks.WithHook(func(tasks.Event) { sent++ })))
	require.NoError(t, shop{client}.register(t.Context(), mux))
	post := func(path, key string) string {
		r, w := httptest.NewRequest(http.MethodPost, path, nil), httptest.NewRecorder()
		r.Header.Set("X-User", "ada")
		r.Header.Set("Idempotency-Key", key)
		mux.ServeHTTP(w, r)
		return w.Body.String()
	}

	require.Equal(t, "balance: 500\n", post("/top-ups?cents=500", "1"))
	require.Equal(t, "balance: 380\n", post("/orders?cents=120", "2"))
	require.Equal(t, "balance: 380\n", post("/orders?cents=120", "2"))
	require.Equal(t, "the wallet has too little\n", post("/orders?cents=400", "3"))

	db.Fire("statements")
	require.Equal(t, 1, sent)
	var balance int
	require.NoError(t, db.Pool.QueryRow("SELECT balance FROM statements WHERE day = '2000-01-01'").Scan(&balance))
	require.Equal(t, 380, balance)
}
