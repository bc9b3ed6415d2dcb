PYTHON ?= python3
PYTEST_ARGS ?=
BENCH_ARGS ?=
UPSTREAM ?=
SEED ?= 1
ROUNDS ?= 10
BIN := .venv/bin
export PYTHON UPSTREAM

.PHONY: demo check lint test test-long test-upstream upstream-named bench drill format constraints lab-packages test-packages
.NOTPARALLEL:

demo: lab-packages .venv/installed  ## three control-plane nodes and a worker, on this machine
	$(BIN)/keelwright lab up

check: lint  ## all that needs neither root nor a lab
	$(BIN)/pytest tests/unit tests/simulation -n auto --dist loadfile $(PYTEST_ARGS)

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/shellcheck --shell=sh $$(find src examples -name '*.sh')
	$(BIN)/mypy
	$(BIN)/lint-imports

test: test-packages lint  ## everything that CI runs. A lab needs both cores, and the rest shares them
ifdef PYTEST_ARGS
	$(BIN)/pytest $(PYTEST_ARGS)
else
	$(BIN)/pytest tests/contract tests/simulation tests/unit -n 3 --dist loadfile
	$(BIN)/pytest tests/lab -m 'not long' --every-step
endif

test-long: test-packages .venv/installed  ## every shape and version
	scripts/install-system-packages qemu-system-x86
	$(BIN)/pytest tests/lab tests/long $(PYTEST_ARGS)

test-upstream: upstream-named test-packages .venv/installed  ## the main lab tests on upstream's default releases
	$(BIN)/pytest --upstream="$$UPSTREAM" -raP $(or $(PYTEST_ARGS),tests/upstream tests/contract/test_presets_real.py tests/lab -m 'not long')

upstream-named:
	@[ -n "$$UPSTREAM" ] || { echo "make test-upstream has no default target. Give UPSTREAM=sites to download from the" \
	  "projects' own sites, or UPSTREAM=FOLDER to serve the programs in FOLDER/NAME-VERSION/ from this machine." >&2; exit 2; }

bench: lab-packages .venv/installed  ## against kubeadm, into build/bench; BENCH_ARGS=--help
	$(BIN)/python -m benchmarks.versus $(BENCH_ARGS)

drill: demo  ## random operations and faults on that lab, under the witness
	$(BIN)/keelwright drill --seed $(SEED) --rounds $(ROUNDS)

format: .venv/installed
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

constraints:  ## pin the newest versions of all dependencies
	rm -rf .venv
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	{ echo '# Exact versions for development and CI. Refresh with `make constraints`.'; \
	  $(BIN)/pip freeze --exclude-editable; } >constraints.txt

lab-packages:
	scripts/install-system-packages

test-packages:
	scripts/install-system-packages openssh-server docker-registry

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@
