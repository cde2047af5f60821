PYTHON ?= python3
BIN := .venv/bin
# Most modules are never imported, so compiling them all would only cost time.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable

.PHONY: explain test test-slow lint api notebooks benchmark

explain: .venv/runtime
	$(BIN)/interp explain $(MODEL)

test: .venv/installed
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

test-slow: .venv/installed
	$(BIN)/pytest -n 2 --dist worksteal -m slow --durations 10

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api: .venv/installed
	$(BIN)/python docs/reference.py

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

notebooks: .venv/installed
	$(BIN)/python notebooks/refresh.py

# A first report needs none of the tools for development.
.venv/runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) '.[dev]'
	touch $@ .venv/runtime
