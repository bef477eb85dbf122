# Every target sets up .venv itself: the Python of .python-version, and the library versions of constraints.txt.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
LOCAL_UV := .uv/bin/uv
ifeq ($(origin UV),undefined)
UV := $(or $(shell command -v uv),$(LOCAL_UV))
endif
# Without bytecode, workers that cannot write it compile every import again, and Ray can time out as it starts.
INSTALL := $(UV) pip install --quiet --python $(VENV) --compile-bytecode --constraints constraints.txt --editable

.PHONY: install install-dev demo test test-slurm test-htcondor test-cluster test-gpu test-extras test-install lint docs bench lock
install: $(VENV)/installed
install-dev: $(VENV)/installed-dev

# Debian's python3 may lack either of venv and pip.
$(LOCAL_UV):
	$(PYTHON) -m venv --clear .uv && .uv/bin/pip install --quiet uv || $(PYTHON) -m pip install --quiet --upgrade --target .uv uv

# uv downloads the interpreter unless the machine has it.
$(VENV)/created: .python-version | $(filter $(LOCAL_UV),$(UV))
	$(UV) venv --quiet --clear $(VENV)
	touch $@

$(VENV)/installed: $(VENV)/created pyproject.toml constraints.txt | $(filter $(LOCAL_UV),$(UV))
	$(INSTALL) .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) '.[dev]'
	touch $@

demo: install
	$(BIN)/lhcml demo

# The tests start hundreds of processes, which would each compile the package where they may not write bytecode.
test: install-dev
	$(BIN)/python -m compileall -q lhcml_dist
	$(BIN)/pytest --numprocesses 2

# These need root. They install the schedulers, and run them with loopback as their only network.
test-cluster: test-slurm test-htcondor

test-slurm: install-dev
	cluster/test/with-slurm $(BIN)/pytest -p no:cacheprovider -m 'slurm$(if $(QUICK), and quick)'

test-htcondor: install-dev
	cluster/test/with-htcondor $(BIN)/pytest -p no:cacheprovider tests/cluster/test_htcondor.py

test-gpu: install-dev
	$(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch sees no GPU here")'
	$(BIN)/pytest -m gpu

# Resolves every extra, and runs the ObsBox tests with the Dask release that the cuda extra pins.
test-extras: install-dev
	UV=$(UV) tests/check-extras

# Installs a wheel and a git URL with unpinned libraries, and runs the demo and every study outside the checkout.
test-install: install
	UV=$(abspath $(UV)) tests/install-anywhere

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/python -m docs.generate_reference

bench: install-dev
	$(INSTALL) '.[bench]'
	$(BIN)/python -m benchmarks $(ONLY)

# Moves constraints.txt to the latest release of every library.
lock: | $(filter $(LOCAL_UV),$(UV))
	$(UV) pip compile --quiet --upgrade pyproject.toml --extra dev --extra bench --python-platform linux \
		--python-version $(file < .python-version) --no-annotate --custom-compile-command 'make lock' --output-file constraints.txt
