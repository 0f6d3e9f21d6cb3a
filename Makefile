VENV := $(CURDIR)/e2e/.venv
READY := $(VENV)/.installed
PYTHON := cd e2e && exec $(VENV)/bin/python
PYTEST := $(PYTHON) -m pytest
LAB := $(PYTHON) -m lab

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
RELEASE_BIN := $(TARGET)/release/tidemark
FAILPOINTS_BIN := $(TARGET)/tidemark-failpoints
SCRIPTS := .ci/run $(wildcard e2e/*.sh config/*.sh config/*/*.sh)

# A binary named here is used as it is, and not built.
NEEDS_BIN := $(if $(TIDEMARK_BIN),,build)
NEEDS_FAILPOINTS_BIN := $(if $(TIDEMARK_FAILPOINTS_BIN),,build-failpoints)
# Otherwise the suites run the debug build, which spares them a second build of every dependency.
NEEDS_TESTED_BIN := $(if $(TIDEMARK_BIN),,build-failpoints)
TESTED_BIN := $(abspath $(or $(TIDEMARK_BIN),$(FAILPOINTS_BIN)))
override TIDEMARK_BIN := $(abspath $(or $(TIDEMARK_BIN),$(RELEASE_BIN)))
override TIDEMARK_FAILPOINTS_BIN := $(abspath $(or $(TIDEMARK_FAILPOINTS_BIN),$(FAILPOINTS_BIN)))
export TIDEMARK_BIN TIDEMARK_FAILPOINTS_BIN
test-%: override TIDEMARK_BIN := $(TESTED_BIN)
export TIDEMARK_TEST_CONTEXT := $(CONTEXT)
export TIDEMARK_TEST_HOST_ADDRESS := $(HOST_ADDRESS)
# Only the command line may point the tests at a cluster: a shell may have CONTEXT set for other ends.
ifneq ($(origin CONTEXT),command line)
TIDEMARK_TEST_CONTEXT :=
endif

.NOTPARALLEL:
.PHONY: help setup build build-failpoints image demo bench format lint lint-rust lint-python lint-shell lint-chart \
	lint-workflows kustomize-base bench-cluster differential \
	test test-unit test-cli test-conformance test-cluster test-packaging test-tooling test-sqlserver test-vendor

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1	/p' Makefile | expand -t 20

$(READY): e2e/requirements.txt .python-version
	@python3 -c 'import sys; sys.version_info >= (3, 15) or sys.exit("python3 must be 3.15 or later: " + sys.version)'
	python3 -m venv --clear $(VENV)
	$(VENV)/bin/pip install --quiet --requirement $<
	touch $@

setup: $(READY) ## Fetch the lab's programs now, not on first use
	$(LAB) install

build: ## Build target/release/tidemark
	cargo build --locked --release

build-failpoints: ## Build target/tidemark-failpoints, for tests only
	cargo build --locked --features failpoints $(BUILD_ALSO)
	install $(TARGET)/debug/tidemark $(FAILPOINTS_BIN)

image: $(READY) $(NEEDS_BIN) ## Write target/tidemark-image.tar, tagged tidemark:dev
	$(LAB) image $(TIDEMARK_BIN) $(TARGET)/tidemark-image.tar

kustomize-base: $(READY) ## Write config/kustomize/operator.yaml again from the chart
	$(PYTHON) -m lab.chart

demo: $(READY) $(NEEDS_BIN) ## Stream, lose history and recover, in a throwaway cluster
	@$(PYTHON) -m demo $(ARGS)

bench: $(READY) $(NEEDS_BIN) ## Time Tidemark beside its peers
	@$(PYTHON) -m bench $(ARGS)

bench-cluster: $(READY) $(NEEDS_BIN) ## Time the operator: approval to streaming, and 1,000 streams
	@$(PYTHON) -m bench.cluster $(ARGS)

format: $(READY) ## Format Rust and Python
	cargo fmt
	$(PYTHON) -m ruff check --fix-only --quiet
	$(PYTHON) -m ruff format

lint: lint-python lint-shell lint-chart lint-workflows lint-rust ## Run every linter

lint-rust:
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- --deny warnings

lint-python: $(READY)
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy

lint-shell: $(READY)
	$(LAB) tool shellcheck $(abspath $(SCRIPTS))

lint-chart: $(READY)
	$(LAB) tool helm lint --strict $(CURDIR)/charts/tidemark

lint-workflows: $(READY)
	$(LAB) tool actionlint $(abspath $(wildcard .github/workflows/*.yml))

test: lint test-unit test-cli test-conformance test-cluster test-packaging test-tooling ## Run the linters and every suite

test-unit: ## Run the Rust tests
	cargo test --locked --all-features

test-cli: $(READY) $(NEEDS_TESTED_BIN) $(NEEDS_FAILPOINTS_BIN) ## Test the command line against real databases
	$(PYTEST) tests/cli --numprocesses 3 --dist worksteal $(ARGS)

test-conformance: $(READY) $(NEEDS_TESTED_BIN) $(NEEDS_FAILPOINTS_BIN) ## Test every source and sink for values, crashes and faults
	$(PYTEST) tests/conformance --numprocesses 3 --dist worksteal $(ARGS)

differential: override TIDEMARK_BIN := $(TESTED_BIN)
differential: $(READY) $(NEEDS_TESTED_BIN) ## Run random DML and DDL; ARGS='--seconds 1200 --seed 1'
	@$(PYTHON) -m differential $(ARGS)

test-sqlserver: export TIDEMARK_TEST_SQLSERVER = $(or $(value SQLSERVER),$(error name a server in SQLSERVER; see docs/sqlserver.md))
test-sqlserver: export FULL_MATRIX = 1
test-sqlserver: $(READY) $(NEEDS_TESTED_BIN) $(NEEDS_FAILPOINTS_BIN) ## Test against the real, throwaway SQL Server that SQLSERVER= names
	$(PYTEST) tests/conformance -k sqlserver --timeout 1200 $(ARGS)

test-vendor: $(READY) $(NEEDS_TESTED_BIN) ## Test the guard of VENDOR= against a real server; its page under docs/ says how
	$(PYTEST) tests/vendors/test_$(or $(VENDOR),$(error name a source in VENDOR, such as spanner)).py $(ARGS)

test-cluster: $(READY) $(NEEDS_TESTED_BIN) ## Test the operator with real pods; CONTEXT=kind-kind uses that cluster
	$(PYTEST) tests/cluster --numprocesses 4 --dist worksteal $(ARGS)

test-packaging: $(READY) $(NEEDS_TESTED_BIN) ## Test the crate as cargo installs it, and the image
	$(PYTEST) tests/packaging $(ARGS)

test-tooling: $(READY) $(NEEDS_TESTED_BIN) ## Test the lab, the demo and the benchmark
	$(PYTEST) tests/tooling $(ARGS)
