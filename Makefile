PYTHON ?= python3
UV := $(or $(shell command -v uv),.tools/bin/uv)
SYNC := $(UV) sync --quiet --frozen --inexact --python $(PYTHON)
BIN := .venv/bin
AGENTS := .tools/agents
SARIF := .tools/sarif
WHEEL := .tools/wheel

.PHONY: setup setup-embedded setup-agents setup-sarif setup-wheel demo lint test test-all

setup: | $(UV)
	$(SYNC)

setup-embedded: | $(UV)
	$(SYNC) --extra embedded

# For the tests, which run them only in the sandbox. Claude Code's script just links its binary.
setup-agents: | $(UV)
	npm install --prefix $(AGENTS) --silent --no-audit --no-fund --save-exact \
		@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3
	$(UV) venv --quiet --allow-existing --python $(PYTHON) $(AGENTS)/mini
	$(UV) pip install --quiet --compile-bytecode --python $(AGENTS)/mini mini-swe-agent==2.4.6
	mkdir -p $(AGENTS)/bin
	ln -sf ../node_modules/.bin/claude ../node_modules/.bin/codex ../mini/bin/mini $(AGENTS)/bin

# For the tests: the OASIS schema of SARIF 2.1.0, as Microsoft's SARIF tools ship it.
setup-sarif:
	mkdir -p $(SARIF)
	cd $(SARIF) && tar -xzf "$$(npm pack --silent @microsoft/sarif-multitool-ts@5.7.0)" \
		--strip-components=2 package/assets/sarif-2.1.0.schema.json

# For the tests: the base install that a user gets, with no extra and none of the tests' packages.
setup-wheel: | $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) $(WHEEL)
	$(UV) build --quiet --wheel --out-dir $(WHEEL)/dist
	$(UV) pip install --quiet --python $(WHEEL) $(WHEEL)/dist/*.whl

demo: setup-embedded
	$(BIN)/regraft demo

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Where Python is told to write no bytecode, each process would compile the package again.
test: setup
	$(BIN)/python -m compileall -q -x /demos/repair/ src
	$(BIN)/pytest -q -n 2 --dist worksteal

# The last of these run one at a time, since each takes every core.
test-all: export REGRAFT_TEST_ALL = 1
test-all: setup-embedded setup-agents setup-sarif setup-wheel test
	$(BIN)/pytest -q -n 2 --dist worksteal -m "slow or browser"
	$(SYNC) --extra ray
	$(BIN)/pytest -q -m "real_model or containers or cluster or kills or agents"

.tools/bin/uv:
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet 'uv>=0.13,<0.14'
