PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
SAVE_AGAIN := import sys; from modeling_demogen import DemoGenModel; \
	DemoGenModel.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[1])

.PHONY: run test lint install checkpoints

run: $(INSTALLED)
	$(BIN)/demogen run $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

# mypy and import-linter cannot follow setup.cfg's folder mapping, so they read a tree of links.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint/demogen
	ln -s $(abspath $(wildcard src/demogen/*) train llm_eval datasets_scripts) build/lint/demogen/
	MYPYPATH=build/lint $(BIN)/mypy -p demogen -p modeling_demogen
	PYTHONPATH=build/lint:. $(BIN)/lint-imports

# A saved model carries a copy of modeling_demogen. Saving it over itself refreshes that, and its card.
checkpoints: $(INSTALLED)
	for folder in checkpoints/*/; do \
		$(BIN)/python -c '$(SAVE_AGAIN)' $$folder || exit 1; \
	done

install: $(INSTALLED)

$(INSTALLED): setup.cfg constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -c constraints.txt -e ".[dev]"
	touch $@
