# `make demo` and `make test` each do all the set-up that they need.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# A folder of real scans for the tests that use them, and further arguments for pytest.
DATA ?=
ARGS ?=

.PHONY: demo test lint gpu asan

demo: .venv/.product
	$(BIN)/medengine run plugin=aorta

test: .venv/.tools
	$(BIN)/python -m pytest $(if $(DATA),--data="$(DATA)") $(ARGS)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Every test and benchmark that uses a GPU. It stops at once if there is none.
gpu: .venv/.tools
	$(BIN)/python -c "import medengine; medengine.Runtime(device='cuda').check()"
	$(BIN)/python -m pytest -k cuda
	$(BIN)/python benchmarks/warp.py --device cuda
	$(BIN)/python benchmarks/sweep_gpu.py

asan: .venv/.tools
	$(BIN)/python tests/ops/asan.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml setup.py constraints.txt $(wildcard csrc/*/*) | $(BIN)/python
	$(PIP) --editable .
	touch $@

# pyradiomics builds only against the numpy that is already installed, and not at all from Python 3.12.
.venv/.tools: requirements-dev.txt .venv/.product
	$(PIP) --requirement requirements-dev.txt
	$(PIP) --no-build-isolation "pyradiomics==3.0.1; python_version < '3.12'"
	$(PIP) --no-deps --editable examples/medengine_example
	touch $@
