PYTHON ?= python3
BIN := .venv/bin
# pip keeps to your own package index. INSTALLER=uv does not, but is a minute quicker.
INSTALLER ?= pip
INSTALL_pip := $(BIN)/pip install --quiet
INSTALL_uv := $(INSTALL_pip) uv && $(BIN)/uv --system-certs pip install --quiet --python $(BIN)/python
BROWSERS := chromium-headless-shell chromium chromium-browser google-chrome
APT_INSTALL := DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends

.PHONY: demo test pytest browser javascript hosts lint bench chaos fuzz frameworks real-agents conformance install constraints

demo: install
	@$(BIN)/piecework demo

# Installing and mypy each use one core, so each has something beside it.
test:
	@$(MAKE) --no-print-directory --jobs 2 --output-sync lint pytest

pytest: .venv/compiled browser javascript hosts
	$(BIN)/pytest --numprocesses 4 --dist worksteal

# The headless shell is the lighter. Ubuntu and older Debians have only the whole browser.
browser:
	@for name in $(BROWSERS); do command -v $$name > /dev/null && exit; done; \
		echo "Installing Chromium, for the web app's tests"; \
		{ apt-get update; $(APT_INSTALL) chromium-headless-shell || $(APT_INSTALL) chromium; } > /dev/null 2>&1 || \
		{ echo "The tests need Chromium on PATH. On Debian: sudo apt-get install chromium"; exit 1; }

javascript: tests/javascript/node_modules/.installed

# apt takes one installation at a time, so this one waits for the browser's.
tests/javascript/node_modules/.installed: tests/javascript/package.json | browser
	@command -v npm > /dev/null || { echo "Installing Node, for the JavaScript clients' tests"; \
		{ apt-get update; $(APT_INSTALL) nodejs npm; } > /dev/null 2>&1; } || true
	@node -e 'process.exit(+(parseInt(process.versions.node) < 20))' 2> /dev/null || \
		{ echo "The tests need Node 20 or later, and npm, on PATH. See https://nodejs.org"; exit 1; }
	@cd tests/javascript && npm install --prefer-offline --loglevel error
	@touch $@

# Without `ip`, or the right to make network namespaces, the proxy's test runs on loopback.
hosts: | javascript
	@command -v ip > /dev/null || { echo "Installing iproute2, for the proxy's test"; \
		{ apt-get update; $(APT_INSTALL) iproute2; } > /dev/null 2>&1; } || true

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.call_costs
	$(BIN)/python -m benchmarks.paid_calls
	$(BIN)/python -m benchmarks.batches

chaos: install
	$(BIN)/python -m benchmarks.chaos

fuzz: install
	$(BIN)/python -m benchmarks.bad_files
	$(BIN)/python -m benchmarks.bad_requests

# CrewAI needs an older openai than the server, so it gets the SDK in an environment of its own.
frameworks: install
	rm -rf .venv/crewai
	$(PYTHON) -m venv .venv/crewai
	cd deploy/sdk && ../../$(BIN)/python -m hatchling build --target wheel --directory ../../.venv/crewai/wheel
	.venv/crewai/bin/pip install --quiet crewai==1.15.44 .venv/crewai/wheel/*.whl
	$(BIN)/pytest tests/frameworks/test_frameworks.py tests/frameworks/beyond_ci.py

real-agents: install
	$(BIN)/python -m benchmarks.real_agents

# The A2A kit is in no registry. To run it too, set A2A_KIT to a checkout of a2aproject/a2a-tck.
KITS := .venv/conformance
conformance: install
	npm install --silent --no-package-lock --prefix $(KITS) node@22.24.0 @modelcontextprotocol/conformance@0.2.0-alpha.12
	$(if $(A2A_KIT),$(PYTHON) -m venv $(KITS)/a2a && $(KITS)/a2a/bin/pip install --quiet --editable $(A2A_KIT))
	$(BIN)/python -m benchmarks.conformance --mcp-kit $(KITS)/node_modules/.bin/conformance \
		$(if $(A2A_KIT),--a2a-kit $(A2A_KIT) --a2a-python $(KITS)/a2a/bin/python)

install: .venv/installed

# For PYTHON=.venv/conda/bin/python.
.venv/conda/bin/python:
	@micromamba create --quiet --yes --prefix $(CURDIR)/.venv/conda --channel conda-forge python=3.11

.venv/installed: pyproject.toml constraints.txt | $(filter .venv/conda/%,$(PYTHON))
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Piecework needs Python 3.11 or later. Name one: make PYTHON=python3.12"; exit 1; }
	@echo "Installing Piecework and its libraries into .venv (about a minute, once)"
	@$(PYTHON) -m venv .venv
	@$(INSTALL_$(INSTALLER)) --constraint constraints.txt --editable '.[dev]'
	@$(BIN)/python -m compileall -q adapters marketplace metering routing schemas
	@touch $@

# Otherwise each worker compiles the same tests and libraries at once. The run itself reports errors.
.venv/compiled: .venv/installed
	@$(BIN)/pytest --collect-only > /dev/null 2>&1 || true
	@touch $@

constraints:
	$(BIN)/pip freeze --exclude-editable > constraints.txt
