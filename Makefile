PYTHON ?= python3
BIN := .venv/bin

.PHONY: test test-slow demo docs lint types-linux types-win32 bench baselines lock

# The tests start many Pythons, which would each compile the source where they may not cache it.
test: .venv/dev.installed
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest -q -n auto -m "not slow"

test-slow: .venv/dev.installed
	$(BIN)/pytest -q -n auto -m slow --dist worksteal

demo: .venv/train.installed
	$(BIN)/simduct train examples/motor.py:problem --out runs/motor --overwrite

# To read the site: python3 -m http.server --bind 127.0.0.1 --directory build/docs/html
docs: .venv/docs.installed
	$(BIN)/python docs/site/build.py

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs 2 types-linux types-win32
	$(BIN)/lint-imports

types-linux types-win32: types-%: .venv/dev.installed
	$(BIN)/mypy --platform $* --cache-dir .mypy_cache/$*

bench: .venv/bench.installed
	$(BIN)/simduct bench --all

baselines: .venv/bench.installed
	$(BIN)/python -c "from simduct.bench.baselines import write; write('runs/baselines', 'docs/reference/baselines.md')"
	rm -r runs/baselines

# Records what is installed, without the local suffix (such as +cpu) that only one index knows.
lock: .venv/dev.installed .venv/bench.installed
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

# pip writes the bytecode of every package except an editable one.
.PRECIOUS: .venv/%.installed
.venv/%.installed: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/pip install --quiet --constraint requirements.lock --editable ".[$*]"
	$(BIN)/python -m compileall -q src
	touch $@
