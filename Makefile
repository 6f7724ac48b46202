PYTHON ?= python3
VENV ?= .venv
PRESET ?= snake-dqn
ARGS ?=

BIN := $(VENV)/bin
CORE_TESTS := tests/core tests/envs/test_snake.py tests/simulation/test_vector.py \
	tests/replay/test_buffers.py tests/agents/test_dqn.py tests/training \
	tests/runs/test_resume.py tests/runs/test_format.py
# The extra that matches this machine: cuda, tpu or none. `make train ACCELERATOR=` forces none.
ACCELERATOR ?= $(shell \
	if nvidia-smi -L 2>/dev/null | grep -q GPU; then echo cuda; \
	elif grep -qsx 0x1ae0 /sys/bus/pci/devices/*/vendor && ls -d /dev/accel[0-9]* /dev/vfio/[0-9]* 2>/dev/null | grep -q .; \
	then echo tpu; fi)

.PHONY: train test test-core lint wheel-check bench

train: $(VENV)/.has-$(or $(ACCELERATOR),core)
	$(BIN)/jaxrl train $(PRESET) $(ARGS)

test: $(VENV)/.has-test
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# What needs no other suite, some of which hold JAX back.
test-core: $(VENV)/.has-test-core
	$(BIN)/python -c 'import jax; print("testing on JAX", jax.__version__)'
	$(BIN)/pytest -n 2 --dist loadfile $(CORE_TESTS) $(ARGS)

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/.has-lint
	$(BIN)/python .ci/check_wheel.py

bench: $(VENV)/.has-$(or $(ACCELERATOR),core)
	$(BIN)/python -m experiments.benchmarks $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxrl needs Python 3.11 or newer; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".$(if $(filter core,$*),,[$*])"
	@touch $@
