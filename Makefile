PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup encoders demo test test-all lint

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable '.[cluster,dev]'
	touch $@

# The tests of real pretrained encoders skip unless these have been downloaded.
encoders: setup
	$(BIN)/python -m tests.helpers.download

demo: setup
	$(BIN)/semisweep run digits-bl-just

# The tests start hundreds of processes, which must not each compile what they import. Much of
# their time is spent waiting for Ray, so three at once suit two cores.
PYTEST := env -u PYTHONDONTWRITEBYTECODE $(BIN)/pytest --numprocesses 3 --dist loadfile

test: setup
	$(PYTEST) -m 'not slow'

test-all: setup
	$(PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
