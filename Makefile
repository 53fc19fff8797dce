PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The tests, benchmarks and demo look for conda-forge's servers in these two folders.
SERVERS ?= $(firstword $(wildcard /opt/shedder-servers) $(CURDIR)/.servers)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
JDK := $(if $(shell command -v javac),,default-jdk-headless)

.PHONY: help demo test lint brokers test-tools
.DEFAULT_GOAL := help

help:
	@echo 'make demo        watch three sites ride out a spike (DEMO_ARGS="--broker rabbitmq")'
	@echo 'make test        run the tests (PYTEST_ARGS="-k rules")'
	@echo 'make lint        run ruff, mypy and import-linter'
	@echo 'make brokers     install ActiveMQ, RabbitMQ and Redis'
	@echo 'make test-tools  install Prometheus, Chromium, a JDK and SeaweedFS, for the full suite'

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"Shedder needs Python 3.11 or newer. Name one: make PYTHON=python3.11 $(MAKECMDGOALS)")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

demo: $(INSTALLED)
	@$(BIN)/shedder demo $(DEMO_ARGS)

test: $(INSTALLED)
	$(BIN)/pytest $(PYTEST_ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# $(call debian,PACKAGES) installs them unless they are all there.
define debian
	@command -v apt-get >/dev/null || { \
		echo 'This needs Debian or Ubuntu. Elsewhere, install these yourself: $(1)' >&2; exit 1; }
	@test "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(1) 2>/dev/null | grep -cx installed)" \
		= $(words $(1)) || { $(SUDO) apt-get update && $(SUDO) env DEBIAN_FRONTEND=noninteractive \
		apt-get install --yes --no-install-recommends $(1); }
endef

# $(call conda,PROGRAM,PACKAGE) installs the package unless its program is there.
define conda
	@test -e '$(SERVERS)/bin/$(1)' || { command -v micromamba >/dev/null || { \
		echo '$(1) comes from conda-forge, through micromamba, which is not on the PATH.' >&2; \
		echo 'It is one file: follow https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html' >&2; \
		echo 'and then run "make $@" again.' >&2; exit 1; }; \
		micromamba $$(test -d '$(SERVERS)/conda-meta' && echo install || echo create) --yes \
		--prefix '$(SERVERS)' --override-channels --channel conda-forge '$(2)'; }
endef

brokers:
	$(call debian,activemq libxstream-java libjettison-java redis-server)
	$(call conda,rabbitmq-server,rabbitmq-server=4)

test-tools:
	$(call debian,prometheus chromium chromium-driver $(JDK))
	$(call conda,weed,seaweedfs)
