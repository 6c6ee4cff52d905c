module github.com/sqllock/sqllock/contrib/otelsqllock

go 1.26.0

require (
	github.com/sqllock/sqllock v0.0.0-20270102153916-2ed18a614c7d
	go.opentelemetry.io/otel v1.44.0
	go.opentelemetry.io/otel/trace v1.44.0
)

require github.com/cespare/xxhash/v2 v2.3.0 // indirect

// For work in this checkout. Users get the version above, or their own if newer.
replace github.com/sqllock/sqllock => ../../
