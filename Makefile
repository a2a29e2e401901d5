PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test bench lab

run: .venv/installed
	$(BIN)/bestrank run params/default.yaml

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy
	$(BIN)/pytest -n 2 --dist loadfile

bench: .venv/installed
	$(BIN)/python benchmarks/search.py

lab: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter lab --LabApp.default_url=/lab/tree/start.ipynb

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@
