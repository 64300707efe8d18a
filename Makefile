PYTHON ?= python3
BIN := .venv/bin
# Each marks a set of packages as installed, and each set holds the one before it.
BASE := .venv/.base
LOCAL := .venv/.local
READY := .venv/.ready
PIP := .venv/.pip

# pip compiles every module, which takes longer than the rest of the install. Python compiles the few that are used.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint docs wheel calibration bench

install: $(READY)

# The pip that comes with Python 3.11 takes twice as long as the pinned one.
$(PIP): constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Try: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(INSTALL) --upgrade pip
	touch $@

$(BASE): pyproject.toml $(PIP)
	$(INSTALL) --editable .
	touch $@

$(LOCAL): pyproject.toml $(PIP)
	$(INSTALL) --editable ".[local]"
	touch $(BASE) $@

$(READY): pyproject.toml $(PIP)
	$(INSTALL) --editable ".[local,api,dev]"
	touch $(BASE) $(LOCAL) $@

demo: $(if $(filter --no-model,$(ARGS)),$(BASE),$(LOCAL))
	$(BIN)/retail-audit demo $(ARGS)

# A third process fills the time that tests spend waiting for others.
# Huge pages spare the models most of their page faults. Only glibc reads that variable.
test: $(READY)
	OMP_NUM_THREADS=1 GLIBC_TUNABLES=glibc.malloc.hugetlb=1 \
		$(BIN)/pytest --numprocesses 3 --dist loadscope --no-loadscope-reorder $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(BASE)
	$(BIN)/python docs/generate_commands.py

calibration: $(READY)
	$(BIN)/python benchmarks/calibration.py $(ARGS)
	$(BIN)/python benchmarks/carried_positions.py
	$(BIN)/python benchmarks/portfolio_calibration.py $(ARGS)
	$(BIN)/python benchmarks/power_calibration.py $(ARGS)
	$(BIN)/python benchmarks/backtest_calibration.py
	$(BIN)/python benchmarks/market_calibration.py
	$(BIN)/python benchmarks/probe_calibration.py
	$(BIN)/python benchmarks/recall_calibration.py
	$(BIN)/python benchmarks/scorecard_calibration.py
	$(BIN)/python benchmarks/phrase_calibration.py

BENCHMARKS ?= chart scoring rules backtest hosted generation_growth scoring_growth import_growth panel_growth viewer local_model

bench: $(READY)
	$(BIN)/python benchmarks/harness.py
	for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py $(ARGS) || exit; done

wheel: $(PIP)
	bash .ci/check-wheel
