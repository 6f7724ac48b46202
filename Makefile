PYTHON ?= python3
VENV ?= .venv
COMPILERS_VENV ?= .venv-compilers
SIMULATORS_VENV ?= .venv-simulators
PRESET ?= snake-dqn
ARGS ?=

BIN := $(VENV)/bin
CORE_TESTS := tests/core tests/envs/test_snake.py tests/simulation/test_vector.py \
	tests/replay/test_buffers.py tests/agents/test_dqn.py tests/training \
	tests/runs/test_resume.py tests/runs/test_format.py tests/host/test_training.py
# CUDA 13 needs driver 580 and compute capability 7.5, on every card. An environment that has
# CUDA 12 keeps it, because JAX cannot load both plugins.
CUDA = $(if $(wildcard $(VENV)/.has-cuda),cuda,$(shell \
	nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2>/dev/null | \
	LC_ALL=C awk -F, '$$1 + 0 >= 580 && $$2 + 0 >= 7.5 { fit++ } END { print (fit && fit == NR ? "cuda13" : "cuda") }'))
# The extra that matches this machine: cuda13, cuda, tpu or none. `make train ACCELERATOR=` forces none.
ACCELERATOR ?= $(shell \
	if nvidia-smi -L 2>/dev/null | grep -q GPU; then echo $(CUDA); \
	elif grep -qsx 0x1ae0 /sys/bus/pci/devices/*/vendor && ls -d /dev/accel[0-9]* /dev/vfio/[0-9]* 2>/dev/null | grep -q .; \
	then echo tpu; fi)

# Takes the network away from a command, where the system allows that.
OFFLINE = $(shell for flags in -n -rn; do unshare $$flags true 2>/dev/null && echo unshare $$flags && break; done)

.PHONY: train test test-slow test-suites install-simulators test-simulators test-core install-compilers test-compilers lint docs reference wheel-check bench checkup

train: $(VENV)/.has-$(or $(ACCELERATOR),core)
	$(BIN)/jaxrl train $(PRESET) $(ARGS)

test: $(VENV)/.has-test
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(ARGS)

test-slow: $(VENV)/.has-test
	$(BIN)/pytest -n 2 --dist worksteal -m slow $(ARGS)

test-suites: $(VENV)/.has-test-suites
	$(BIN)/pytest -n 2 tests/suites $(ARGS)

# In an environment of its own, because Gymnasium needs pygame-ce where Craftax needs pygame.
install-simulators:
	@$(MAKE) -s VENV=$(SIMULATORS_VENV) $(SIMULATORS_VENV)/.has-test-simulators

test-simulators: install-simulators
	$(SIMULATORS_VENV)/bin/pytest -n 2 tests/simulators $(ARGS)

# What needs no other suite, some of which hold JAX back.
test-core: $(VENV)/.has-test-core
	$(BIN)/python -c 'import jax; print("testing on JAX", jax.__version__)'
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow" $(CORE_TESTS) $(ARGS)

# In an environment of its own, because JAX looks for the devices of every plugin that it finds.
install-compilers:
	@$(MAKE) -s VENV=$(COMPILERS_VENV) $(addprefix $(COMPILERS_VENV)/.has-,test-core search gpu-compiler)

test-compilers: install-compilers
	@$(MAKE) -s VENV=$(COMPILERS_VENV) $(COMPILERS_VENV)/.has-tpu-compiler || \
		echo "NOT TESTED: the TPU compiler, because libtpu could not be installed"
	TPU_SKIP_MDS_QUERY=1 JAX_PLATFORMS=cpu $(OFFLINE) $(COMPILERS_VENV)/bin/pytest -n 2 tests/compilers $(ARGS)

lint: $(VENV)/.has-lint $(VENV)/.has-test  # mypy reads the optional libraries
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

reference: $(VENV)/.has-gymnasium
	$(BIN)/python .ci/reference_pages.py

wheel-check: $(VENV)/.has-lint
	$(BIN)/python .ci/check_wheel.py

bench: $(VENV)/.has-$(or $(ACCELERATOR),core)
	$(BIN)/python -m experiments.benchmarks $(ARGS)

# It installs nothing, so that it runs on a machine without a network.
checkup:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m experiments.checkup $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "jaxrl needs Python 3.11 or newer; name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".$(if $(filter core,$*),,[$*])"
	@$(BIN)/python -m compileall -q jaxrl envs  # as pip does for a package that is not editable
	@touch $@
