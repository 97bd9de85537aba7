PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# `make run` needs none of the extras.
RUNNABLE := $(if $(wildcard $(INSTALLED)),$(INSTALLED),.venv/runnable)
# Where PyTorch's CPU build is. Leave it empty to take the build that pip finds.
TORCH_CPU ?= https://download.pytorch.org/whl/cpu
LACKS_GPU := [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null && ! command -v rocminfo >/dev/null
IS_SUPPORTED := import sys; sys.exit(sys.version_info < (3, 11))
# Without cached bytecode, every command would spend ten seconds compiling PyTorch and transformers.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint install

run: $(RUNNABLE)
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

install: $(INSTALLED)

# Compiling every module ahead would take most of the time, so one import compiles those that are used.
$(INSTALLED): PACKAGE := .[dev]
.venv/runnable: PACKAGE := .
$(INSTALLED) .venv/runnable: setup.cfg constraints.txt
	@$(BIN)/python -c '$(IS_SUPPORTED)' 2>/dev/null || { \
		$(PYTHON) -c '$(IS_SUPPORTED)' || { \
			echo "DemoGen needs Python 3.11 or later; name one, as in: make run PYTHON=python3.12" >&2; exit 1; }; \
		$(PYTHON) -m venv --clear .venv; }
	@$(BIN)/python -c 'import pip' 2>/dev/null || $(BIN)/python -m ensurepip
	@if [ -n "$(TORCH_CPU)" ] && $(LACKS_GPU); then \
		$(BIN)/python -m pip install --quiet --no-compile --no-deps --retries 0 --timeout 5 \
			--index-url $(TORCH_CPU) -c constraints.txt torch 2>/dev/null || \
		echo "PyTorch's CPU build is out of reach, so its usual one is installed." >&2; fi
	$(BIN)/python -m pip install --no-compile --prefer-binary -c constraints.txt -e "$(PACKAGE)"
	$(BIN)/demogen run --help-all >/dev/null
	touch $@
