PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint lowest

demo: .venv/.installed
	$(BIN)/metabelief train prior=hierarchical_bandit minutes=0.75 out=runs/demo/model
	$(BIN)/metabelief compare model=runs/demo/model tasks=128 out=runs/demo/compare
	$(BIN)/metabelief plan model=runs/demo/model planner=thompson horizon=100 tasks=256 out=runs/demo/plan
	@echo "Open runs/demo/compare/report.html to see the learned belief against exact Bayes."

test: .venv/.installed
	$(BIN)/pytest -n 2 --dist worksteal

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lowest:
	$(PYTHON) .ci/lowest.py -n 2 --dist worksteal

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@
