PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo test lint wheel calibration bench

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Try: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[local,api,dev]"
	touch $@

demo: $(READY)
	$(BIN)/retail-audit demo $(ARGS)

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadscope $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

calibration: $(READY)
	$(BIN)/python benchmarks/calibration.py $(ARGS)
	$(BIN)/python benchmarks/carried_positions.py

BENCHMARKS ?= chart scoring rules backtest hosted generation_growth scoring_growth panel_growth local_model

bench: $(READY)
	$(BIN)/python benchmarks/harness.py
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py $(ARGS) || exit; done

wheel:
	PYTHON=$(PYTHON) bash .ci/check-wheel
