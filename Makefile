# `make lab` opens the course and `make test` tests it. docs/maintaining.md describes the other targets.

COURSE ?= npulab-course
PY := PATH="$(CURDIR)/.venv/bin:$$PATH" .venv/bin/python

# `make lab WHEELS=wheels` installs from the folder that `make wheels` filled, with no network.
ifdef WHEELS
export PIP_NO_INDEX := 1
export PIP_FIND_LINKS := $(abspath $(WHEELS))
endif

# A kernel called python3 in the user's own Jupyter folder must not stand in for this environment's.
export JUPYTER_PREFER_ENV_PATH := 1

QUICK := tests/checking/test_check.py tests/checking/test_verdicts.py tests/checking/test_trace.py \
	tests/executor/test_memory.py tests/profiling/test_reader.py tests/views tests/course/test_copy.py \
	tests/course/test_source.py tests/course/test_released.py tests/course/bench

.PHONY: lab test setup environment doctor report notebooks translations lint site test-workshop dev-tools workshop-tools wheels
.PHONY: test-quick test-lessons test-released test-host test-hosts test-triton fuzz mutants

lab: environment
	@$(PY) -m npulab start "$(COURSE)" $(ARGS)

# loadfile keeps the cells of a notebook together, and in order, on one worker.
PYTEST := -m pytest -n 2 --dist loadfile
test: setup dev-tools
	@$(PY) $(PYTEST) --nbval -p both_languages -p quoted_figures $(ARGS)

test-quick: setup dev-tools
	@$(PY) $(PYTEST) -q $(QUICK) $(ARGS)

# These are three long files, so the workers share each of them.
test-lessons: setup dev-tools
	@$(PY) -m pytest -n 2 --dist worksteal -m long tests/course/exercises tests/course/test_kernels_compile.py $(ARGS)

test-released: setup dev-tools
	@$(PY) -m pytest -m long tests/course/test_released.py $(ARGS)

# Every notebook through the npu back end, on a stand-in for a host: a CANN version, or one after the last.
HOST ?= future
NOTEBOOKS ?= notebooks
test-host: setup dev-tools
	@PYTHONPATH=tests/support $(PY) -m standin_host $(HOST) $(CURDIR)/.venv/bin/python $(PYTEST) --nbval -q $(NOTEBOOKS) $(ARGS)

test-hosts: setup dev-tools
	@PATH="$(CURDIR)/.venv/bin:$$PATH" tests/hosts.sh $(ARGS)

# The worker, the trial and the watching of launches on a real later Triton. TRITON=DIR names an installed one.
TRITON ?= .venv/upstream-triton
test-triton: setup dev-tools $(TRITON)
	@PYTHONPATH=tests/support $(PY) -m real_triton $(TRITON) $(CURDIR)/.venv/bin/python -m pytest -m long tests/triton_ascend/test_real_triton.py $(ARGS)

.venv/upstream-triton: | environment
	@$(PY) -m pip install --quiet --no-deps --target $@ triton==3.6.0

# ARGS are the first seed and the count. FUZZED are tests whose launches are also run as compiled.
FUZZED ?= tests/executor
fuzz: setup dev-tools
	@$(PY) tests/support/generated_kernels.py $(or $(ARGS),0 300)
	@PYTHONPATH=tests/support $(PY) -m pytest -q -p as_compiled $(FUZZED)

mutants: setup dev-tools
	@$(PY) benchmarks/mutants.py $(ARGS)

setup: environment
	@$(PY) -m npulab setup

environment:
	@"$${PYTHON:-python3}" utils/npulab/install/bootstrap.py

doctor: environment
	@$(PY) -m npulab doctor

# A set-up that fails is worth reporting too.
report: environment
	-@$(PY) -m npulab setup
	@$(PY) -m npulab report $(ARGS)

notebooks: setup dev-tools
	@$(PY) -m npulab.course.build $(ARGS)

translations: dev-tools
	@$(PY) -m npulab.course.catalogs

lint: dev-tools
	@$(PY) -m ruff check .
	@$(PY) -m ruff format --check .
	@$(PY) -m mypy
	@.venv/bin/lint-imports

SPHINX := -m sphinx --fail-on-warning --fresh-env --quiet -c docs/site
site: workshop-tools
	@rm -rf build/site
	@$(PY) $(SPHINX) -d build/doctrees/en . build/site
	@SITE_LANGUAGE=zh $(PY) $(SPHINX) -d build/doctrees/zh . build/site/zh
	@echo "The site is at build/site/index.html"

test-workshop: setup dev-tools site
	@$(PY) -m pytest tests/workshop $(ARGS)

dev-tools: .venv/npulab-dev-installed
workshop-tools: .venv/npulab-workshop-installed

.venv/npulab-%-installed: requirements-%.txt | environment
	@$(PY) -m pip install --quiet -r $<
	@touch $@

# hatchling and editables are what pip needs to install the checkout itself.
wheels: environment
	@$(PY) -m pip download --dest wheels -r requirements.txt -r requirements-dev.txt hatchling editables
	@$(PY) -m npulab setup --download wheels
	@$(PY) -m npulab.course.weights wheels/models
