PYTHON ?= python3
# The version that the project is tested with. `make install TORCH=torch` takes the newest.
TORCH ?= torch==2.13.0
PROFILE ?= default
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
EDITABLE := --config-settings editable_mode=strict
# A strict editable install links each file, so it must be redone when one is added or removed.
FILES := $(firstword $(shell find scorer kernels experiments -type f ! -name '*.pyc' | sort | cksum))
STAMP := .venv/installed-$(FILES)

.PHONY: install install-dev demo test test-aarch64 lint reproduce clean
.PHONY: bench bench-scale bench-host bench-gpu

# Only what scoring needs. The other targets add their own extras.
install: $(STAMP)

$(STAMP): setup.py pyproject.toml $(if $(wildcard build/__editable__*),,FORCE)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) "$(TORCH)" -e . $(EDITABLE)
	rm -f .venv/installed-*
	touch $@

FORCE:

.venv/extra-%: setup.py | install
	$(PIP) "$(TORCH)" -e ".[$*]" $(EDITABLE)
	touch $@

install-dev: .venv/extra-dev

demo: install
	$(BIN)/pairscore demo

# The two processes share the cores, so their idle threads must sleep.
test: install-dev
	OMP_WAIT_POLICY=PASSIVE $(BIN)/pytest --numprocesses 2 --dist loadfile

# Runs the kernels on an emulated ARM CPU. It needs qemu, and is too slow for CI.
test-aarch64: install
	PYTHON=$(BIN)/python tests/aarch64.sh

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p pairscore -p bench

bench: .venv/extra-bench
	$(BIN)/python -m bench $(PARTS)

bench-scale: install
	$(BIN)/python -m bench.scale $(PARTS)

bench-host: install
	$(BIN)/python -m bench.host

# A GPU machine may have its own torch and no network. There, the checkout is used in place.
ifneq ($(filter bench-gpu,$(MAKECMDGOALS)),)
OWN_TORCH := $(shell test ! -x $(BIN)/pairscore && $(PYTHON) -c "import numba, pytest, torch, transformers, triton" 2>/dev/null && echo yes)
endif
GPU_PYTHON := $(if $(OWN_TORCH),PYTHONPATH=build/in-place $(PYTHON),$(BIN)/python)

bench-gpu: $(if $(OWN_TORCH),,install-dev)
ifdef OWN_TORCH
	rm -rf build/in-place
	mkdir -p build/in-place/pairscore
	ln -s "$(CURDIR)"/scorer/* "$(CURDIR)"/kernels build/in-place/pairscore/
endif
	$(GPU_PYTHON) -m pytest -q tests/kernels tests/bench/test_gpu.py tests/scorer/models/test_decoder.py
	$(GPU_PYTHON) -m bench.compile_triton
	$(GPU_PYTHON) -m bench.gpu

# Most shells leave the ~ in NAME=~/path as it is.
home = $(subst ~/,$(HOME)/,$(1))

reproduce: .venv/extra-ja
	$(BIN)/pairscore reproduce --profile $(PROFILE) --out out/reproduce \
		$(if $(MODELS),--models "$(call home,$(MODELS))") \
		$(if $(CORPUS),--corpus "$(call home,$(CORPUS))") \
		$(if $(NTC_DIR),--ntc-dir "$(call home,$(NTC_DIR))")

clean:
	rm -rf .venv build *.egg-info
