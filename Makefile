PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: install demo test bench cuda

install: $(VENV)/.installed

demo: install
	$(BIN)/fscli run demo --workdir runs/demo
	$(BIN)/fscli report --workdir runs/demo --output runs/demo/report.html

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

bench: install
	$(BIN)/pip install -q -e '.[bench]'
	$(BIN)/python -m tests.benchmarks $(ONLY)

cuda: install
	$(BIN)/python -c 'import torch; torch.cuda.init()'
	$(BIN)/pytest -q -n 8 -m cuda
	$(BIN)/python -m tests.benchmarks training

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e '.[test]'
	touch $@
