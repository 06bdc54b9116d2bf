PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint lowest

demo: .venv/.installed
	$(BIN)/metabelief compare model=unknown_gain tasks=16 lengths=[0,2,8] horizon=4 out=runs/demo/compare
	$(BIN)/metabelief train prior=semicircle steps=700 out=runs/demo/robot
	$(BIN)/metabelief plan model=runs/demo/robot planner=tree_search planner.imagined=400000 tasks=6 out=runs/demo/control
	@echo "Open runs/demo/control/report.html to see the learned belief steer, and runs/demo/compare/report.html to see one beside exact Bayes."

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
