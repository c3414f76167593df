PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
SOURCE := hil safety firmware_bridge policies configs

.PHONY: run test test-can lint mutants faults bench endurance constraints

run: .venv/.run
	$(BIN)/hil run --target sim $(ARGS)

test: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal $(ARGS)

# Boots a kernel with SocketCAN under QEMU; Debian on x86-64 only.
test-can: .venv/.dev
	WITH_CAN0_TIMEOUT=2400 tools/with-can0 $(BIN)/pytest -m socketcan -p no:cacheprovider tests/firmware_bridge/test_socketcan.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

mutants: .venv/.dev
	$(BIN)/pytest -q tests/safety/test_core_*.py --cov safety.core --cov-branch --cov-fail-under 100
	$(BIN)/mutmut run
	$(BIN)/mutmut results

faults: .venv/.run
	$(BIN)/hil faults --injections 1000 --hostile 1000 --healthy-hours 100 --jobs 5

bench: .venv/.bench
	for name in peers rates simulators commands every_command; do $(BIN)/python benchmarks/$$name.py || exit; done

endurance: .venv/.dev
	$(BIN)/python benchmarks/endurance.py lock-step
	$(BIN)/python benchmarks/endurance.py real-time

constraints: .venv/.bench
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q $(SOURCE)
	touch $@

.venv/.dev .venv/.bench: .venv/.%: .venv/.run
	$(INSTALL) --editable '.[$*]'
	touch $@
