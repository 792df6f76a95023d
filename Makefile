PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -c ci/pins.txt
# pip would compile on one core, and leave our own source for every worker to compile.
# Some packages hold files for later Pythons, which fail.
COMPILE := $(BIN)/python -m compileall -qq -j 0 -x /tests/ harness kernels .venv/lib 2> /dev/null || true
INSTALLED_FROM := pyproject.toml ci/pins.txt $(wildcard suites/*.toml)

.PHONY: run test pytest lint bench rehearse check-gpu wheelhouse schema

run: .venv/.product
	@$(BIN)/flopwatt run $(ARGS)

test: lint pytest

# Three workers for two cores, since many tests wait.
pytest: .venv/.dev
	@ci/llama_cpp.sh .venv || echo "Cannot install llama-cpp-python from conda-forge." >&2
	$(BIN)/python -m pytest -n 3 --dist worksteal $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.product
	$(BIN)/python ci/bench/main.py $(ARGS)

# The real CUDA and ROCm builds, with no card. Needs x86-64 Linux, gcc, binutils and 8 GB of disk.
rehearse: .rehearsal/.installed
	.rehearsal/bin/python ci/rehearse/main.py $(ARGS)

# Installs nothing: PYTHON must have flopwatt, transformers, and CUDA builds of torch and JAX.
check-gpu:
	$(PYTHON) ci/gpu/main.py $(ARGS)

# For a machine with no network: make wheelhouse PYTHON_VERSION=3.12 [PLATFORM=] [EXTRAS=] [HAVE=]
wheelhouse: | $(BIN)/python
	@$(INSTALL) packaging
	@$(BIN)/python ci/wheelhouse.py --python '$(PYTHON_VERSION)' --platform '$(PLATFORM)' --extras '$(EXTRAS)' --have $(HAVE) $(ARGS)

schema: .venv/.product
	$(BIN)/python -c 'import sys; from flopwatt.schema.files import json_schema as s; sys.stdout.buffer.write(s())' > results/run.schema.json

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "flopwatt needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# An editable install copies the suites.
.venv/.product: $(INSTALLED_FROM) | $(BIN)/python
	@echo "Installing flopwatt and its runtimes into .venv; the first time takes a few minutes." >&2
	@$(INSTALL) -e '.[all]' >&2
	@$(COMPILE)
	@touch $@

# The plugin stays off the path, or it would be a target. Where it has no wheel, its tests skip.
.venv/.dev: $(INSTALLED_FROM) ci/dev.txt | $(BIN)/python
	$(INSTALL) -r ci/dev.txt -e '.[all,models,llm,litert]'
	-$(INSTALL) --no-deps --upgrade --target .venv/plugins onnxruntime-qnn
	@$(COMPILE)
	@touch .venv/.product $@

# Every build of ONNX Runtime has the same package name, so the second gets a folder of its own.
.rehearsal/.installed: PIP := .rehearsal/bin/python -m pip install --quiet --disable-pip-version-check
.rehearsal/.installed: pyproject.toml ci/rehearse/cuda.txt $(wildcard suites/*.toml)
	$(PYTHON) -m venv .rehearsal
	$(PIP) -r ci/rehearse/cuda.txt -e .
	$(PIP) --no-deps --upgrade --target .rehearsal/migraphx onnxruntime-migraphx==1.27.1
	@touch $@
