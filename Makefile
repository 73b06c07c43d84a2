PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
READY := $(VENV)/.ready
# pip compiles nothing, which is quicker. Python must then keep what it compiles, or each start costs 20 seconds more.
unexport PYTHONDONTWRITEBYTECODE
ONE_THREAD := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS=1
# xdist would begin with the files that have the most tests, and leave one worker alone with the slowest at the end.
PYTEST := $(ONE_THREAD) $(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# A path reaches the shell as a variable, so that spaces and quotes in it stay text.
export STUDIES BUNDLE

.PHONY: help install demo test quick lint installed label mlflow bench gpu-check

help:
	@echo 'make demo                  run all four bundles on generated data, into runs/demo'
	@echo 'make test                  lint, type-check and test'
	@echo 'make quick                 the same, without the servers, tutorials and training in several processes'
	@echo 'make label STUDIES=FOLDER  start MONAI Label; also BUNDLE=RUN, PORT=8000, ARGS=--stock'
	@echo 'make mlflow                open the pages of the local MLflow store; also PORT=5000'
	@echo 'make installed             check the package as installed from a wheel and from git'
	@echo 'make bench                 measure speed'
	@echo 'make gpu-check             test on a GPU, and measure the share of its peak'
	@echo 'make install               only make the environment, as each of the above does'

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@echo 'Installing the packages; the first time takes a few minutes.'
	$(PIP) $$(grep '^torch==' constraints.txt)
	$(PIP) --editable '.[dev]'
	@touch $@

demo: $(READY)
	$(BIN)/python -m custom demo runs/demo $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

test: lint
	$(PYTEST) $(ARGS)

quick: lint
	$(PYTEST) -m 'not whole_system' $(ARGS)

installed: $(READY)
	$(BIN)/python -m tests.installed $(ARGS)

label: $(READY)
	@test -n "$$STUDIES" || { echo 'error: name the scans, as in: make label STUDIES=path/to/folder' >&2; exit 2; }
	@$(BIN)/python -m custom label "$$STUDIES" $${BUNDLE:+--bundle "$$BUNDLE"} $(if $(PORT),--port $(PORT)) $(ARGS)

mlflow: $(READY)
	@$(BIN)/python -m custom mlflow $(if $(PORT),--port $(PORT))

bench: $(READY)
	$(BIN)/python tests/benchmarks/speed.py $(ARGS)

gpu-check: $(READY)
	$(BIN)/python -m tests.benchmarks.gpu_check $(ARGS)
