PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet
PLUGINS := $(wildcard plugins/*/pyproject.toml)
HAS_NODE := node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null

# Without cached bytecode every start compiles every import, which slows the tests and skews the benchmarks.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint conformance node-packages bench stress constraints

run: .venv/installed
	$(BIN)/mcphost dev $(ARGS)

test: .venv/developed .cache/mcp1/ready .cache/peers/ready node-packages
	$(BIN)/pytest -n 3 --dist loadfile $(ARGS)

lint: .venv/developed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy mcphost plugins/*/src examples
	$(BIN)/lint-imports

conformance: .venv/developed node-packages
	CI=true $(BIN)/pytest tests/conformance -v

node-packages:
	@if $(HAS_NODE); then $(MAKE) --no-print-directory tests/node/node_modules; \
	else echo "Node 22 is not installed: the tests that need it will skip"; fi

bench: .cache/bench/ready .cache/peers/ready benchmarks/node_modules
	.cache/bench/bin/python -m benchmarks $(ARGS)

stress: .cache/bench/ready
	.cache/bench/bin/python -m benchmarks.stress $(ARGS)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml $(PLUGINS) --all-extras --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

.venv/installed: pyproject.toml constraints.txt $(PLUGINS) | $(BIN)/uv
	$(INSTALL) --python .venv --constraint constraints.txt -e '.[redis]' $(PLUGINS:%/pyproject.toml=-e %)
	touch $@

.venv/developed: .venv/installed
	$(INSTALL) --python .venv --constraint constraints.txt --group dev
	touch $@

# Other servers and older clients get environments of their own, and so does the host under benchmark.
.cache/mcp1/ready: PACKAGES = 'mcp==1.30.0'
.cache/peers/ready: PACKAGES = -r benchmarks/peers/requirements.txt
.cache/peers/ready: benchmarks/peers/requirements.txt
.cache/bench/ready: PACKAGES = --constraint constraints.txt -e '.[redis]' tomli-w
.cache/bench/ready: pyproject.toml constraints.txt
.cache/%/ready: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(INSTALL) --python $(@D) $(PACKAGES)
	touch $@

%/node_modules: %/package.json
	npm install --prefix $* --no-package-lock --no-audit --no-fund --silent
	touch $@
