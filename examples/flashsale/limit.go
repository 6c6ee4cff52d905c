package main

import (
	"log/slog"
	"math"
	"net/http"
	"strconv"
)

// limit turns away a buyer who submits too often, before the request has taken a connection of the pool.
func (s *shop) limit(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		buyer := scope(r)
		if buyer == "" { // the next handler refuses it
			next.ServeHTTP(w, r)
			return
		}
		switch result, err := s.buyers.Allow(r.Context(), buyer); {
		case err != nil:
			slog.Error("limiting a buyer", "error", err)
			http.Error(w, "try again", http.StatusServiceUnavailable)
		case !result.Allowed:
			w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(result.RetryAfter.Seconds()))))
			http.Error(w, "too many requests", http.StatusTooManyRequests)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
