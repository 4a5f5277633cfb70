# Every target installs what it needs into .venv first.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
MISSING_PYTHON := $(PYTHON) was not found. Install Python $(PYTHON_VERSION), from python.org or with \
'uv python install $(PYTHON_VERSION)', or give its path: make PYTHON=/path/to/python
TESTS ?= -m "not slow"
BIN := .venv/bin
# Where Git checked the links in muzero/ out as text files, an editable install cannot work.
EDITABLE := $(if $(wildcard muzero/envs/__init__.py),--editable)

.PHONY: demo test test-all lint docs install

demo: .venv/installed
	$(BIN)/muzero demo

test: .venv/installed-dev
	$(BIN)/pytest -n 2 $(TESTS)

test-all:
	$(MAKE) test TESTS=

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Regenerates the key tables of docs/configuration.md.
docs: .venv/installed
	$(BIN)/python scripts/generate_key_tables.py

install: .venv/installed

$(BIN)/python:
	@$(PYTHON) --version >/dev/null 2>&1 || { echo "$(MISSING_PYTHON)" >&2; exit 2; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install $(EDITABLE) .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install $(EDITABLE) ".[dev]"
	touch $@ .venv/installed
