PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
DEV_VENV ?= $(VENV)-dev
DEV_READY := $(DEV_VENV)/.ready
SITE := lib/python3.11/site-packages
CORE_TESTS := tests/contract tests/host tests/test_mixin.py \
	$(addprefix tests/runtime/test_,checkpoints.py fit.py predict.py)

# Two processes, whose idle threads sleep: spinning, they would take each other's cores.
PARALLEL := --numprocesses 2 --dist loadfile
test test-dev quick: export OMP_WAIT_POLICY := PASSIVE

.PHONY: demo tutorials test test-dev quick lint

demo: $(READY)
	$(BIN)/dc-compile benchmark

tutorials: $(READY)
	$(BIN)/python -m tests.notebooks

test: lint
	$(BIN)/pytest $(PARALLEL)
	$(MAKE) test-dev

# The core tests on DeepChem's development build.
test-dev: $(DEV_READY)
	$(DEV_VENV)/bin/python -m pytest $(PARALLEL) -m "not slow" $(CORE_TESTS)

quick: lint
	$(BIN)/pytest $(PARALLEL) -m "not slow"

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# torch goes first, so that no other package chooses a build of it.
$(READY): setup.cfg constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info[:2] == (3, 11) else "The tested versions need Python 3.11: run make with PYTHON=python3.11.")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt torch==2.13.0
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[examples,dgl,dask,dev]"
	touch $@

# A layer over the first environment, which lends it torch and all else that need not differ.
$(DEV_READY): $(READY) constraints-dev.txt
	$(BIN)/python -m venv --clear --without-pip $(DEV_VENV)
	echo "import site; site.addsitedir('$(abspath $(VENV))/$(SITE)')" > $(DEV_VENV)/$(SITE)/base.pth
	$(DEV_VENV)/bin/python -m pip install --quiet --no-deps --requirement constraints-dev.txt
	touch $@
