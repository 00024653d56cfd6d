PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

.PHONY: demo test fuzz test-all test-gpu bench-gpu lint

# Pass flags as in: make demo ARGS="--scenes waymo/"
demo: .venv/view.installed
	$(BIN)/worldbatch demo --picture-only $(ARGS)
	@$(MAKE) --no-print-directory .venv/train.installed .venv/rigid.installed
	$(BIN)/worldbatch demo $(ARGS)

test: .venv/dev.installed
	$(PYTEST) -m "not slow and not fuzz" $(ARGS)

# For a long run on fresh seeds: make fuzz ARGS="--hypothesis-profile long"
fuzz: .venv/dev.installed
	NUMBA_BOUNDSCHECK=1 $(PYTEST) -m fuzz $(ARGS)

# myo-sim supplies a model with muscles. It asks for an older MuJoCo, which it does not need.
test-all: .venv/dev.installed
	@$(BIN)/python -m pip install --quiet --no-deps myo-sim==0.2.4
	$(PYTEST) $(ARGS)

# These two use the packages that $(PYTHON) has, since a GPU machine usually comes with its own.
test-gpu:
	WORLDBATCH_TEST_GPU=1 XLA_PYTHON_CLIENT_PREALLOCATE=false PYTHONPATH=src:$$PYTHONPATH \
		$(PYTHON) -m pytest --numprocesses logical --maxprocesses 12 tests/cuda/test_device.py $(ARGS)

bench-gpu:
	PYTHONPATH=src:$$PYTHONPATH $(PYTHON) benchmarks/gpu.py $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each extra of pyproject.toml that is installed.
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing worldbatch[$*] into .venv"
	@$(INSTALL) ".[$*]"
	@touch $@
