PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench install constraints

demo: install
	@$(BIN)/piecework demo

test: lint
	$(BIN)/pytest --numprocesses 3 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.paid_calls

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Piecework needs Python 3.11 or later. Name one: make PYTHON=python3.12"; exit 1; }
	@echo "Installing Piecework and its libraries into .venv (about a minute, once)"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

constraints:
	$(BIN)/pip freeze --exclude-editable > constraints.txt
