PYTHON ?= python3
BIN := .venv/bin

.PHONY: install dev quickstart test test-all test-oldest lint bench faults gpu

# Sweeper and its built-in models. `dev` adds the tools, and the libraries that the tests sweep.
install: .venv/has-models
dev: .venv/has-dev

.venv/has-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@

quickstart: install
	$(BIN)/sweeper run quickstart

test: dev
	$(BIN)/pytest -n 2 -m "not slow"

# The quick tests, and then the rest. Those that start Ray fill the machine, so they run alone.
test-all: test
	$(BIN)/pytest -n 2 -m "slow and not ray"
	$(BIN)/pytest -m "slow and ray"

# The quick tests, with each library at the lower bound that pyproject.toml gives it.
OLDEST ?= build/oldest
TESTS ?= -n 2 -m "not slow"
test-oldest:
	$(PYTHON) -m venv $(OLDEST)
	sed -E 's/\[[a-z]+\]>/>/' pyproject.toml | grep -oE '[[:alnum:].-]+>=[0-9.]+' | tr '>' = \
		> $(OLDEST)/bounds.txt
	$(OLDEST)/bin/python -m pip install --quiet --constraint $(OLDEST)/bounds.txt --editable '.[test]'
	$(OLDEST)/bin/pytest $(TESTS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs Omniglot (downloaded once) and a machine that is otherwise idle.
bench: dev
	$(BIN)/python -m benchmarks.models
	$(BIN)/python -m benchmarks.stacks quickstart
	$(BIN)/python -m benchmarks.sweep_layer
	$(BIN)/python -m benchmarks.commands
	$(BIN)/python -m benchmarks.analysis_speed
	$(BIN)/python -m benchmarks.reading_speed
	$(BIN)/python -m benchmarks.gp
	$(BIN)/python -m benchmarks.decide
	$(BIN)/python -m benchmarks.scores
	$(BIN)/python -m benchmarks.stages
	$(BIN)/python -m benchmarks.search_speed
	$(BIN)/python -m benchmarks.search
	$(BIN)/python -m benchmarks.dashboard

KILLS ?= 55
faults: dev
	$(BIN)/python -m benchmarks.faults --kills $(KILLS)
	$(BIN)/python -m benchmarks.faults --kills $(KILLS) --s3
	$(BIN)/python -m benchmarks.faults --model vae --kills 11 --seed 1
	$(BIN)/python -m benchmarks.faults --model command --kills 17 --seed 2
	$(BIN)/python -m benchmarks.faults --model staged --kills 17 --seed 3
	$(BIN)/python -m benchmarks.faults --model staged --kills 17 --seed 4 --s3
	$(BIN)/python -m benchmarks.fault_corrections

# The CUDA tests and benchmarks. They run in .venv if it has pytest, or else in a GPU image's own
# Python, which must have torch, NumPy, pandas and pyarrow. If that lacks one of the small libraries,
# they are installed into build/gpu. Without a network, set PIP_NO_INDEX=1 and PIP_FIND_LINKS=WHEELS.
GPU_PYTHON ?= $(if $(wildcard $(BIN)/pytest),$(BIN)/python,$(PYTHON))
gpu: export PYTHONPATH := $(PYTHONPATH):build/gpu
gpu:
	$(GPU_PYTHON) -c "import PIL, platformdirs, pydantic, pytest" || \
	$(GPU_PYTHON) -m pip install --quiet --target build/gpu pillow platformdirs pydantic pytest
	$(GPU_PYTHON) -m pytest --confcutdir=tests/gpu -m cuda tests/gpu; tests=$$?; \
	$(GPU_PYTHON) -m benchmarks.stacks paper --device cuda && exit $$tests
