PYTHON ?= python3.11
BIN := .venv/bin
UV := $(BIN)/uv
INSTALLED := .venv/installed
# eatmydata skips the syncs to disk, which no test needs.
PYTEST := $(shell command -v eatmydata) $(BIN)/pytest

.PHONY: install demo airflow test test-fast test-system test-engines lint bench constraints

install: $(INSTALLED)

$(UV):
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

$(INSTALLED): pyproject.toml constraints.txt | $(UV)
	$(UV) pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e ".[dev]"
	$(BIN)/python -m compileall -q etl
	touch $@

demo: install
	$(BIN)/python examples/demo.py

airflow: install
	exec $(BIN)/python examples/local_airflow.py $(if $(PORT),--port $(PORT)) $(if $(FRESH),--fresh)

test: install
	$(PYTEST) -n 2 --dist loadfile -m "not system"

test-fast: install
	$(PYTEST) -n 2 -m "not heavy and not system"

test-system: install
	$(PYTEST) -n 2 --dist loadfile -m "system and not engines"

test-engines: install
	$(PYTEST) -n 2 --dist loadfile -m engines

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

constraints: | $(UV)
	$(UV) pip compile --quiet --python $(BIN)/python --universal --all-extras --no-header --no-annotate \
		$(if $(NEWEST),--upgrade) --upgrade-package 'ml-dtypes<0.7' pyproject.toml -o constraints.txt
