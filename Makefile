PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# One thread for each worker: the tests' tensors are too small to gain from more.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 8

.PHONY: demo test test-integration test-slow lint install

demo: install
	$(BIN)/python train.py task=asr_wavenet

test: install
	$(PYTEST) --dist loadgroup

test-integration: install
	$(PYTEST) -m integration

test-slow: install
	$(BIN)/python -m pytest -m 'slow or integration'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# TORCH picks a build to install first, such as TORCH=torch==2.16.0.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(if $(TORCH),$(BIN)/python -m pip install $(TORCH))
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@
