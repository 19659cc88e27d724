PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup encoders demo test lint

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[cluster,dev]'
	touch $@

# The tests of real pretrained encoders skip unless these have been downloaded.
encoders: setup
	$(BIN)/python -m tests.helpers.download

demo: setup
	$(BIN)/semisweep run digits-bl-just

# The tests start hundreds of processes, and each would otherwise compile what it imports.
test: setup
	$(BIN)/python -m compileall -q sweeps trainables dashboards
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
