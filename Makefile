PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
SIDE_BY_SIDE := --numprocesses logical --maxprocesses 4 --dist loadfile
PYTEST := $(BIN)/pytest $(SIDE_BY_SIDE)
QUICK := -m "not (slow or fuzz or install)"

.PHONY: demo test test-all fuzz test-install test-lowest test-cuda-toolkits soak figures census test-gpu bench-gpu lint

# Pass flags as in: make demo ARGS="--scenes waymo/"
# The first time, a picture comes before the download of MuJoCo.
demo: .venv/view.installed
	@test -e .venv/rigid.installed || $(BIN)/worldbatch demo --picture-only $(ARGS)
	@$(MAKE) --silent .venv/rigid.installed
	$(BIN)/worldbatch demo $(ARGS)

test: .venv/dev.installed
	$(PYTEST) $(QUICK) $(ARGS)

test-all: .venv/myo-sim
	$(PYTEST) $(ARGS)

# For a long run on fresh seeds: make fuzz ARGS="--hypothesis-profile long"
fuzz: .venv/dev.installed
	NUMBA_BOUNDSCHECK=1 $(PYTEST) -m fuzz $(ARGS)

test-install: .venv/dev.installed
	$(BIN)/pytest -m install tests/test_install.py $(ARGS)

# Each "name>=version" of pyproject.toml is held to that version, in an environment of its own.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '[a-z0-9-]+(\[cu13\])?>=[0-9.]+' pyproject.toml | sed 's/\[cu13\]//; s/>=/==/' \
		> .venv-lowest/lowest.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/lowest.txt --editable ".[dev]"
	.venv-lowest/bin/pytest $(SIDE_BY_SIDE) $(QUICK) $(ARGS)

# Compiles every kernel for a GPU, which needs none. "oldest" is the toolkit of torch's CUDA builds.
TOOLKITS ?= oldest newest
PINS_oldest := cuda-toolkit==13.0.3 cuda-bindings==13.0.3 nvidia-nvjitlink==13.0.88
test-cuda-toolkits: $(TOOLKITS:%=test-cuda-%)

test-cuda-%:
	$(PYTHON) -m venv --clear .venv-cuda-$*
	.venv-cuda-$*/bin/python -m pip install --quiet --editable ".[cuda,rigid]" \
		hypothesis pytest pytest-xdist $(PINS_$*)
	.venv-cuda-$*/bin/pytest --numprocesses logical --maxprocesses 4 tests/cuda/test_kernels.py $(ARGS)

soak: .venv/myo-sim
	$(BIN)/python -m benchmarks.soak $(ARGS)

figures: .venv/myo-sim
	$(BIN)/python -m benchmarks $(ARGS)

# As in: make census ARGS="mujoco_menagerie/ --myo"
census: .venv/myo-sim
	$(BIN)/python -m benchmarks.census $(ARGS)

# These two use the packages that $(PYTHON) has, since a GPU machine usually comes with its own.
test-gpu:
	WORLDBATCH_TEST_GPU=1 XLA_PYTHON_CLIENT_PREALLOCATE=false PYTHONPATH=src:$$PYTHONPATH \
		$(PYTHON) -m pytest --numprocesses logical --maxprocesses 12 \
		tests/cuda/test_device.py tests/cuda/test_adapters.py $(ARGS)

bench-gpu:
	PYTHONPATH=src:$$PYTHONPATH $(PYTHON) -m benchmarks.gpu $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# myo-sim supplies models with muscles. It asks for an older MuJoCo, which it does not need.
.venv/myo-sim: .venv/dev.installed
	@$(BIN)/python -m pip install --quiet --no-deps myo-sim==0.2.5
	@touch $@

# One stamp for each extra of pyproject.toml that is installed.
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing worldbatch[$*] into .venv"
	@$(INSTALL) ".[$*]"
	@touch $@
