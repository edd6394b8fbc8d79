PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --disable-pip-version-check -c constraints.txt
# Each of these starts a whole stack, a browser or many gateways, or has much to compute.
SLOW := tests/deploy tests/cluster/test_nodes.py tests/backends/workers/prompts/test_sessions.py \
	tests/dialects/test_replays.py tests/sandbox/test_costly_inputs.py tests/backends/stores/test_pulling.py \
	tests/dialects/test_real_ollama.py tests/cli/test_probe_real_model.py tests/console \
	tests/routing/test_faults.py tests/routing/test_shared_context.py tests/backends/workers/prompts/test_keeping.py \
	tests/dialects/test_families_live.py tests/turn/test_resuming.py \
	tests/backends/stores/test_discovery.py tests/routing/test_supervision.py \
	tests/routing/test_slow_loads.py tests/routing/test_bad_edits.py tests/backends/stores/test_modelfiles.py

.PHONY: bench docs run test test-all test-slow test-source lint

run: .venv/.run
	$(BIN)/llama-gateway serve $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile $(addprefix --ignore=,tests/engine $(SLOW)) $(ARGS)

test-slow: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadfile $(SLOW) $(ARGS)

test-all: .venv/.engine
	$(BIN)/pytest $(ARGS)

# The first run compiles llama-server, which stays in the cache.
test-source: .venv/.dev
	$(BIN)/llama-gateway install --from-source
	LLAMA_GATEWAY_TEST_BUILD=source $(BIN)/pytest -n 2 --dist loadfile -m live $(ARGS)

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/.dev
	$(BIN)/python -m tests.manual.references

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: set PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[dev]'
	@touch $@ .venv/.run

# llama-cpp-python compiles llama.cpp. Leaving out the parts that the engine never loads saves minutes.
.venv/.engine: .venv/.dev
	@echo 'set(LLAMA_BUILD_COMMON OFF)' > .venv/engine.cmake
	CMAKE_ARGS="-DLLAVA_BUILD=OFF -DCMAKE_PROJECT_llama.cpp_INCLUDE=$(CURDIR)/.venv/engine.cmake $$CMAKE_ARGS" \
		$(INSTALL) -e '.[dev,python]'
	@touch $@
