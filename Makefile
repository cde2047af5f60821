PYTHON ?= python3
BIN := .venv/bin

.PHONY: explain test test-slow lint api notebooks benchmark

explain: .venv/installed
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

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
