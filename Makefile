# Every target installs what it needs and lacks, so each works on a fresh Debian or Ubuntu machine.

PYTHON ?= /usr/bin/python3
VENV ?= .venv
PREFIX ?= /usr
DESTDIR ?=
TESTS ?= tests --ignore=tests/soak --ignore=tests/matrix
JOBS ?= 2
BENCHMARKS ?= $(filter-out bench/_%,$(wildcard bench/*.py))

BIN := $(VENV)/bin
WITH_HARNESS := PYTHONPATH=$(CURDIR)/tests $(BIN)/python

# What sudo builds in the checkout goes back to the checkout's owner, however the recipe ends.
SHELL := scripts/recipe-shell

# Without bytecode, each start of a command would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test lint generate bench soak matrix dist image venv test-setup install-bcc uninstall-bcc clean
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1\t\2/p' Makefile | expand -t 20

demo: venv ## profile and probe a sample service (needs root)
	@$(WITH_HARNESS) demo/run.py

test: test-setup ## run the tests (the live ones need root)
	$(BIN)/pytest --numprocesses $(JOBS) --dist worksteal -raR -m 'not thorough' $(TESTS)

soak: test-setup ## run the long tests (needs root)
	@$(WITH_HARNESS) scripts/install_deps.py bicep fsautocomplete
	$(BIN)/pytest --numprocesses $(JOBS) --dist worksteal -rP tests/soak
	$(BIN)/pytest --numprocesses $(JOBS) --dist worksteal -raR -m thorough tests/live

dist: $(VENV)/dev.stamp ## build a wheel, and a tarball with its own Python, in dist/
	@scripts/install-packages dist
	@$(WITH_HARNESS) scripts/build_dist.py

image: dist ## build an OCI image in dist/ (needs root)
	@scripts/install-packages image
	@$(WITH_HARNESS) scripts/build_image.py

matrix: test-setup image ## check known answers with each kernel and userland, and from the tarball and the image (needs root)
	@scripts/install-packages containers
	$(BIN)/pip install --quiet --editable '.[matrix]'
	@$(WITH_HARNESS) scripts/install_deps.py --matrix
	$(BIN)/pytest --numprocesses $(JOBS) --dist loadgroup -rP --verbose tests/matrix

bench: test-setup ## run each benchmark (needs root)
	@scripts/install-packages bench
	@$(WITH_HARNESS) scripts/install_deps.py peers
	@status=0; for script in $(BENCHMARKS); do echo "== $$script"; $(WITH_HARNESS) $$script || status=1; done; exit $$status

lint: $(VENV)/dev.stamp ## check style, types and the order of the layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/generate_abi.py --check

generate: $(VENV)/dev.stamp ## write the Python side of bpf/abi, the compiled programs, the man pages' OPTIONS and the completions
	@scripts/install-packages bcc
	$(BIN)/python scripts/generate_abi.py
	$(BIN)/python scripts/compile_programs.py
	$(BIN)/python scripts/generate_docs.py

venv: $(VENV)/run.stamp ## install the commands in .venv

test-setup: venv $(VENV)/dev.stamp ## install all that the tests need
	@scripts/install-packages bcc
	@scripts/install-packages kernels
	@$(WITH_HARNESS) scripts/install_deps.py & scripts/install-packages test; packages=$$?; wait $$! && exit $$packages

install-bcc: $(BIN)/pip ## install into a bcc collection (PREFIX, DESTDIR)
	$(BIN)/python scripts/install_bcc.py install --python '$(PYTHON)' --prefix '$(PREFIX)' --destdir '$(DESTDIR)'

uninstall-bcc: ## remove what install-bcc installed
	$(PYTHON) scripts/install_bcc.py uninstall --prefix '$(PREFIX)' --destdir '$(DESTDIR)'

clean: ## remove what was built in the checkout
	rm -rf .venv build dist *.egg-info .*_cache
	find . -name __pycache__ -prune -exec rm -rf {} +

$(BIN)/pip:
	@scripts/install-packages python
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=23'

$(VENV)/run.stamp: setup.cfg setup.py pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/dev.stamp: setup.cfg setup.py pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@ $(VENV)/run.stamp
