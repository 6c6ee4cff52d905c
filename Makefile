# docs/testing.md describes these targets.

LINT_VERSION := v2.15.0
LINT_DIR := $(shell scripts/cache-dir)/golangci-lint-$(LINT_VERSION)
MODULES := . integration $(patsubst %/go.mod,%,$(wildcard contrib/go.mod contrib/*/go.mod))

# Unexpanded, so that a regexp keeps its $.
override RUN := $(value RUN)
export RUN PKG JOBS TESTFLAGS

.PHONY: test test-oldest chaos soak bench servers lint bin/withservers

test-oldest: OLDEST := -oldest

# Installing mostly waits for the network, so the build goes on beside it.
test test-oldest:
	@$(MAKE) --no-print-directory bin/withservers & build=$$!; scripts/install-servers $(OLDEST); installed=$$?; wait $$build && exit $$installed
	@exec bin/withservers -memory $(OLDEST) -- scripts/test $(if $(RUN)$(PKG),,$(filter-out integration,$(MODULES)))

FAULTS := 1000
SEED := 0
SOAK := 10m

chaos: ARGS = ./chaos -v -parallel 24 -faults $(FAULTS) -seed $(SEED)
soak: ARGS = ./chaos -v -run TestSoak -soak $(SOAK)
bench: export SQLLOCK_TEST_STOCK = 1
bench: ARGS = -p 1 ./bench ./waiting ./orders ./cron ./status ./cli -run '^$$' -bench "$${RUN:-.}" -benchtime 1x

chaos soak bench: bin/withservers
	@scripts/install-servers
	@exec bin/withservers -- go test -C integration -count=1 -timeout 2h $(ARGS)

servers: bin/withservers
	@scripts/install-servers >&2
	@exec bin/withservers -memory

lint: $(LINT_DIR)/golangci-lint
	@unformatted=$$(gofmt -l .) && test -z "$$unformatted" || { echo "run gofmt on: $$unformatted"; exit 1; }
	@status=0; for module in $(MODULES); do \
		echo "lint $$module"; \
		(cd $$module && go vet ./... && "$<" run ./...) || status=1; \
	done; exit $$status

bin/withservers:
	@go build -C integration -o ../$@ ./cmd/withservers

$(LINT_DIR)/golangci-lint:
	GOBIN="$(LINT_DIR)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
