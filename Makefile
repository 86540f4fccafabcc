# Only Python 3.11 or later and make are needed. Each target installs what it uses, under .venv.
PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
SAM := .venv/sam/bin/sam
RUNTIME := .venv/runtime/bin/python
LOCK := $(UV) pip compile --quiet --no-header --no-annotate $(LOCK_OPTIONS)
ANYWHERE := --universal --python-version 3.11
FAST_TESTS := inputs worker store models/backends batches/shards client cli test_template.py test_packaging.py

export SAM_CLI_TELEMETRY := 0
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help setup demo dev test test-fast lint format build check-artifacts check-wheel bench smoke lock
.DELETE_ON_ERROR:

help:  ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F '|' '{printf "  %-16s %s\n", $$1, $$2}'

setup: .venv/.local  ## Install the command, as .venv/bin/headrace

demo: setup  ## Run an example batch and table on a real small model
	$(BIN)/headrace demo

dev: .venv/.dev  ## Install the tools for tests and lint too

test: dev  ## Run the tests
	$(BIN)/pytest -n 4 --no-loadscope-reorder $(PYTEST_OPTIONS)

test-fast: dev  ## Run the quick tests, in under a minute
	$(BIN)/pytest -n 2 $(PYTEST_OPTIONS) $(addprefix tests/,$(FAST_TESTS))

lint: dev  ## Check style, types, imports and the template
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python scripts/translate_template.py > .venv/translated.json
	$(BIN)/cfn-lint --region us-east-1 --template .venv/translated.json examples/runners/spot-group.yaml

format: dev  ## Fix what ruff can fix
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

build: .venv/.sam  ## Build the functions and their layers for Lambda, into .aws-sam/build
	PYTHON="$(abspath $(BIN)/python)" $(SAM) build
	@test -d .aws-sam/build/CoreLayer/python/headrace/__pycache__ || echo "warning: there is no python3.13 on the PATH, so \
	the layer is not compiled. It works, but every cold start takes seconds longer. Install Python 3.13 and build again." >&2

check-artifacts: setup build .venv/.runtime  ## Run each built function on its sample event, in Lambda's runtime emulator
	$(BIN)/python -m scripts.check_artifacts $(RUNTIME) .venv/sam

check-wheel: setup  ## Install from a wheel and from a git URL, elsewhere, and start the stack from there
	$(BIN)/python scripts/check_wheel.py

bench: dev .venv/.bench  ## Run the benchmarks
	$(BIN)/python -m benchmarks

smoke: setup  ## Check a deployed stack from end to end
	$(BIN)/python scripts/smoke.py $(MODEL)

lock: $(UV)  ## Pin the requirements again; LOCK_OPTIONS=--upgrade moves the pins
	$(LOCK) $(ANYWHERE) pyproject.toml --extra local --extra tables --extra files -o requirements/local.txt
	$(LOCK) $(ANYWHERE) requirements/dev.in -c requirements/local.txt -o requirements/dev.txt
	$(LOCK) $(ANYWHERE) requirements/bench.in -c requirements/local.txt -c requirements/dev.txt -o requirements/bench.txt
	$(LOCK) $(ANYWHERE) requirements/sam.in -o requirements/sam.txt
	$(LOCK) $(ANYWHERE) requirements/runtime.in -c requirements/local.txt -o requirements/runtime.txt
	for layer in core calls tables; do $(LOCK) --python-version 3.13 --python-platform x86_64-manylinux_2_28 \
		layers/$$layer/requirements.in -c requirements/local.txt -o layers/$$layer/requirements.txt || exit; done

$(UV):
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv==0.13.15

.venv/.local: requirements/local.txt pyproject.toml | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --requirement $< --editable .
	touch $@

.venv/.dev .venv/.bench: .venv/.%: requirements/%.txt .venv/.local
	$(UV) pip install --quiet --python $(BIN)/python --constraint requirements/local.txt --requirement $<
	touch $@

.venv/.sam: requirements/sam.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python .venv/sam
	$(UV) pip install --quiet --python .venv/sam --requirement $<
	touch $@

# uv fetches Python 3.13 if the machine has none.
.venv/.runtime: requirements/runtime.txt | $(UV)
	$(UV) venv --quiet --clear --python 3.13 .venv/runtime
	$(UV) pip install --quiet --python .venv/runtime --requirement $<
	touch $@
