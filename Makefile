PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/pip install --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/pytest --dist loadfile --ignore=tests/engine

.PHONY: bench docs run test test-all test-slow lint

run: $(VENV)/.run
	$(BIN)/llama-gateway serve $(ARGS)

# Three at a time keep two cores busy, since many of these tests wait for a worker or a timer.
test: $(VENV)/.dev
	$(PYTEST) -n 3 -m 'not slow' $(ARGS)

test-slow: $(VENV)/.dev
	$(PYTEST) -n 2 -m slow $(ARGS)

test-all: $(VENV)/.engine
	$(BIN)/pytest $(ARGS)

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

docs: $(VENV)/.dev
	$(BIN)/python -m tests.manual.references

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: set PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[dev]'
	@touch $@ $(VENV)/.run

# llama-cpp-python compiles llama.cpp. Leaving out the parts that the engine never loads saves minutes.
$(VENV)/.engine: $(VENV)/.dev
	@echo 'set(LLAMA_BUILD_COMMON OFF)' > $(VENV)/engine.cmake
	CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(abspath $(VENV)/engine.cmake) $$CMAKE_ARGS" \
		$(INSTALL) -e '.[dev,python]'
	@touch $@
