PYTHON ?= python3
NAME ?= demo
BIN := .venv/bin
INSTALLED := .venv/installed

# DATA reaches the command through the environment, so no character of it is read by the shell.
override DATA := $(value DATA)
export DATA

.PHONY: benchmark experiment install lint test test-install test-slow

experiment: $(INSTALLED)
	@$(BIN)/actrec experiment "$(NAME)" $${DATA:+--data.root "$$DATA"} $(value ARGS)

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile -m "not slow"

test-slow: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile -m slow

test-install:
	PYTHON=$(PYTHON) .ci/install newest lowest

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks.commands
	@if [ -d "$$ACTREC_DATA/weizmann" ]; then $(BIN)/python -m benchmarks.realtime; \
	else echo 'The real-time benchmarks need Weizmann under $$ACTREC_DATA.'; fi
