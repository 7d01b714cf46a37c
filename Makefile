PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CXX_SOURCES := $(shell find csrc tools -name '*.cc' -o -name '*.h')
BUILD_INPUTS := pyproject.toml CMakeLists.txt $(shell find csrc -type f)

.PHONY: example test test-slow lint format bench check-abi

example: $(VENV)/group-examples
	$(BIN)/python examples/train_digits.py

test: $(VENV)/group-test
	$(BIN)/python -m pytest -q -n auto

test-slow: $(VENV)/group-test
	$(BIN)/python -m pytest -q -m slow

lint: $(VENV)/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

format: $(VENV)/group-lint
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_SOURCES)

# torch joins the race if it is installed.
bench: $(VENV)/group-bench
	$(BIN)/python benchmarks/cpu.py
	$(BIN)/python -m jax_cann simulate -- $(BIN)/python benchmarks/device.py

# CANN names a CANN installation, or checkouts of its source.
check-abi: $(VENV)/built
	$(BIN)/python tools/check_abi.py $(CANN)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --upgrade pip

$(VENV)/built: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install -q -e . $(PIP_ARGS)
	touch $@

# A dependency group of pyproject.toml.
$(VENV)/group-%: pyproject.toml | $(VENV)/built
	$(BIN)/python -m pip install -q --group $* $(PIP_ARGS)
	touch $@
