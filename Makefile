# uv installs the versions in uv.lock, on the Python in .python-version. If uv is not on PATH, pip puts it in .uv.
UV := $(or $(shell command -v uv),.uv/bin/uv)
BIN := .venv/bin
NEWEST := out/newest
# Keep the packages that another target installed. Compile them now, or the first Ray workers each would.
SYNC_OPTIONS := --quiet --locked --inexact --compile-bytecode

.PHONY: demo cluster-demo test test-slow test-newest lint stubs bench bench-quick

demo: .venv/installed
	$(BIN)/reelray demo

cluster-demo: .venv/installed
	$(BIN)/python -m reelray.demos.autoscaling out/cluster-demo

test: lint
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

# The newest release of each dependency, whatever uv.lock says. An empty cache forces every conversion.
test-newest: export HF_HOME ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/huggingface
test-newest: | $(UV)
	$(UV) venv --quiet --clear $(NEWEST)
	$(UV) pip install --quiet --compile-bytecode --python $(NEWEST) --upgrade --editable . pytest pytest-timeout
	$(NEWEST)/bin/pytest tests/footage/video
	XDG_CACHE_HOME=$(abspath $(NEWEST))/cache $(NEWEST)/bin/reelray demo -w $(NEWEST)/demo
	$(NEWEST)/bin/python scripts/check_tuned_path.py $(NEWEST)/demo

stubs: .venv/installed-dev
	$(BIN)/python scripts/stubs.py > reelray/__init__.pyi
	$(BIN)/ruff check --quiet --fix-only reelray/__init__.pyi
	$(BIN)/ruff format --quiet reelray/__init__.pyi

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

bench-quick: .venv/installed-bench
	$(BIN)/python -m benchmarks --quick

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

.uv/bin/uv:
	python3 -m venv .uv
	.uv/bin/python -m pip install --quiet uv

.venv/installed: pyproject.toml uv.lock | $(UV)
	$(UV) sync $(SYNC_OPTIONS)
	touch $@

.venv/installed-%: pyproject.toml uv.lock | $(UV)
	$(UV) sync $(SYNC_OPTIONS) --extra $*
	touch $@ .venv/installed
