# Every target creates .venv and installs what it needs. Choose Python with `make PYTHON=…`.
PYTHON ?= python3
FUZZ_SECONDS ?= 600
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: demo test test-heavy test-all test-runners test-extras test-googlesql lint bench fuzz

demo: .venv/base-installed
	$(BIN)/tidegate demo

test: .venv/dev-installed
	$(BIN)/pytest -n 2 -m "not (heavy or service or slow or runner or install or googlesql)"

test-heavy: .venv/dev-installed
	$(BIN)/pytest -n 2 -m "(heavy or service) and not (slow or runner or install or googlesql)"

test-all: .venv/dev-installed
	$(BIN)/pytest -n 2 -m "not (runner or install)"

# By file, since a file's tests share one cluster.
test-runners: .venv/dev-installed
	$(BIN)/pytest -n 2 --dist loadfile -m runner

test-extras: .venv/dev-installed
	$(BIN)/pytest -m install

test-googlesql: .venv/dev-installed
	$(BIN)/pytest -m googlesql

lint: .venv/dev-installed
	$(BIN)/ruff check . scripts/services
	$(BIN)/ruff format --check . scripts/services
	scripts/typecheck

bench: .venv/dev-installed
	$(BIN)/python -m compileall -q tidegate transforms pipelines
	$(BIN)/python -m benchmarks

# atheris is not in the dev extra, because it has wheels for few platforms.
fuzz: .venv/dev-installed
	$(INSTALL) atheris
	$(BIN)/python -m tests.fuzz $(FUZZ_SECONDS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Tidegate needs Python 3.11 or later: try make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m ensurepip --default-pip >/dev/null

.venv/base-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Tidegate into .venv. The first time takes a few minutes."
	$(INSTALL) -e .
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Tidegate and its test tools into .venv. The first time takes a few minutes."
	$(INSTALL) -e ".[dev]"
	@touch $@ .venv/base-installed
