# Each target installs what it needs into .venv. Set PYTHON to choose the interpreter.
PYTHON ?= python$(shell cat .python-version) python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: report test lab bench lint
.SECONDARY:

report: .venv/installed
	$(BIN)/fusionlib report $(ARGS)

test: .venv/installed-test .venv/installed-transport
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

# Kernels start in notebooks/, where a relative FUSIONLIB_DATA would point elsewhere.
lab: .venv/installed-lab
	case "$$FUSIONLIB_DATA" in "" | /*) ;; *) export FUSIONLIB_DATA="$$PWD/$$FUSIONLIB_DATA" ;; esac; \
	exec $(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks $(ARGS)

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ONLY)

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/nbstripout --verify --keep-id notebooks/*.ipynb

$(BIN)/pip:
	@for python in $(PYTHON); do \
	    $$python -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null && exec $$python -m venv .venv; \
	done; \
	echo "fusionlib needs Python 3.14: run make PYTHON=/path/to/python, or use environment.yml" >&2; exit 1

# On Linux the default torch is a CUDA build of several GB. Take the CPU build: a local wheel, or else PyTorch's own.
.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
ifeq ($(shell uname),Linux)
	$(PIP) --no-deps --no-index torch 2>/dev/null \
	    || $(PIP) --no-deps --index-url https://download.pytorch.org/whl/cpu torch \
	    || echo "The CPU build of torch is out of reach, so pip will take the default one." >&2
endif
	$(PIP) --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(PIP) --editable '.[$*]'
	touch $@
