PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint paper benchmark

demo: $(VENV)/has-demo
	$(BIN)/fmkit demo

test: $(VENV)/has-dev
	$(BIN)/pytest -q -rs -n auto --maxprocesses 4 --dist loadgroup

lint: $(VENV)/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

paper: $(VENV)/has-dev
	$(BIN)/python examples/paper.py $(OPTIONS)

# The peers need Python 3.12 and CMake: make benchmark PYTHON=python3.12 DATA=path/to/data
benchmark: VENV = .venv-benchmark
benchmark:
	CMAKE_POLICY_VERSION_MINIMUM=3.5 $(MAKE) $(VENV)/has-peers VENV=$(VENV)
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA)) $(ONLY)

$(VENV)/has-%: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
