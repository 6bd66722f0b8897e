PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PLMRF := $(BIN)/plmrf

.PHONY: demo test lint bench coverage reproduce figures clean

demo: $(VENV)/.has-report
	mkdir -p build/demo
	@echo "== Images drawn with h = -0.05 and J = (0.35, 0.2). The fit recovers them."
	$(PLMRF) fit sample_data/known -o build/demo/known.json
	@echo "== Ankle boots: fit by both methods, score held-out images, and draw samples."
	$(MAKE) --no-print-directory -f docs/reproduce/Makefile BIN=$(BIN) OUT=build/demo build/demo/boots.png
	$(PLMRF) evaluate build/demo/likelihood.model.json sample_data/boots_test.npz \
		--baseline build/demo/pseudolikelihood.model.json
	@echo "== Open build/demo/boots.png"

test: $(VENV)/.has-dev
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# ONLY=gibbs runs one group.
bench: $(VENV)/.has-bench build/release
	$(BIN)/python -m benchmarks $(ONLY)

# The baseline of the benchmarks that compare versions.
build/release:
	mkdir -p $@
	git archive 8d80bef plmrf | tar -x -C $@

coverage: $(VENV)/.has-report
	$(BIN)/python -m benchmarks.coverage

reproduce: $(VENV)/.has-report
	$(MAKE) --no-print-directory -f docs/reproduce/Makefile BIN=$(BIN) OUT=build/reproduce

# Rewrite the pictures and the command reference in docs/.
figures: reproduce
	cp $(addprefix build/reproduce/,boots.png restoration.png methods.png denoising.png rock.png) docs/images/
	$(BIN)/python docs/reproduce/reference.py > docs/commands.md

clean:
	rm -rf $(VENV) build dist .mypy_cache .pytest_cache .ruff_cache .import_linter_cache

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

.PRECIOUS: $(VENV)/.has-%
$(VENV)/.has-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
