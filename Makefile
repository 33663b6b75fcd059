# Each target sets up what it needs in .venv and build/.
PYTHON ?= python3
JOBS ?= $(shell nproc)
BUILD := build/release
export PATH := $(CURDIR)/.venv/bin:$(PATH)

CXX_FILES = $(shell find include src python tests bench examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')
# Threads that spin would take the cores from the other workers.
PYTEST = OMP_WAIT_POLICY=passive pytest --numprocesses $(JOBS) --dist worksteal
CTEST = OMP_WAIT_POLICY=passive ctest --output-on-failure --parallel $(JOBS) --timeout 900

export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)

# $(call preset,name,options) builds one of CMakePresets.json into build/name.
define preset
	cmake --preset $1 $2
	cmake --build --preset $1
endef
export LSAN_OPTIONS := suppressions=$(CURDIR)/tests/cpp/leaks.supp:print_suppressions=0

# The quicker Python tests run again, with each table on the emulator.
ON_SIMT ?= $(patsubst %,tests/python/test_%.py,arguments ascend collection modules optimizers)

.PHONY: demo docs test test-sanitized test-threads test-long test-neon test-packages fuzz bench \
	bench-compare bench-cores bench-disk bench-features bench-fused bench-models bench-peers bench-phases bench-registers bench-scaling bench-serving bench-survey bench-sweep \
	contenders lint lint-cpp lint-python format install packages

demo: install
	python examples/movielens.py

# Needs Debian's doxygen. It fails on a broken link, and on a public name without a description.
docs: install .venv/docs.group
	doxygen docs/Doxyfile
	sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . build/site
	@echo "Open build/site/docs/index.html"

test: install .venv/test.group
	cmake -S . -B $(BUILD) -DKEYROW_TESTS=ON
	cmake --build $(BUILD) --target keyrow_tests
	$(CTEST) --test-dir $(BUILD)
	$(PYTEST)
	PYTHONPATH=tests/python $(PYTEST) -p on_gpu --simt=$(BUILD)/tests/simt/libcore_on_simt.so $(ON_SIMT)

# These three need Debian's clang-22, libclang-rt-22-dev and libomp-22-dev.
test-sanitized: .venv/build.group
	$(call preset,sanitized)
	$(CTEST) --test-dir build/sanitized

# Archer tells ThreadSanitizer of OpenMP's barriers.
test-threads: .venv/build.group
	$(call preset,threads)
	TSAN_OPTIONS=ignore_noninstrumented_modules=1:halt_on_error=1 OMP_WAIT_POLICY=passive \
	  OMP_TOOL_LIBRARIES=/usr/lib/llvm-22/lib/libarcher.so \
	  build/threads/tests/cpp/table_test --gtest_filter='Threads.*:Index.*Threads'

FUZZ_SECONDS ?= 600
fuzz: .venv/build.group
	$(call preset,fuzz,-DKEYROW_FUZZ_LIMIT=-max_total_time=$(FUZZ_SECONDS))
	$(CTEST) --test-dir build/fuzz --tests-regex fuzz_

# After `make test`: ten million calls against the model, more refused allocations, 200 killed saves,
# a served model on AOTInductor, and a killed job on two network namespaces.
test-long:
	KEYROW_EPISODES=400 $(BUILD)/tests/cpp/model/model_test --gtest_filter=Model.Tiny*
	KEYROW_EPISODES=10 $(BUILD)/tests/cpp/model/model_test --gtest_filter=-Model.Tiny*
	KEYROW_KILLS=200 pytest tests/python/test_checkpoint_faults.py
	KEYROW_AOTI=1 pytest tests/python/test_serve.py -k aotinductor
	KEYROW_JOB_KILLS=10 pytest tests/python/test_killed_job.py

test-packages: .venv/ready
	scripts/check-packages $(ARGS)

# Needs micromamba, and Debian's qemu-user and googletest.
test-neon: .venv/build.group build/aarch64
	$(call preset,neon)
	$(CTEST) --test-dir build/neon

build/aarch64:
	micromamba create --yes --quiet --prefix $(CURDIR)/$@ --override-channels --channel conda-forge gxx_impl_linux-aarch64

bench-fused: install
	python bench/fused.py $(ARGS)

bench-models: install
	python bench/models.py $(ARGS)

bench-cores: install
	python bench/cores.py

bench-serving: install build/peers/fbgemm/ready
	python bench/serving.py $(ARGS)

bench-scaling: install
	python bench/scaling.py $(ARGS)
	python bench/folders.py

bench-phases: contenders
	cmake --build $(BUILD) --target phase_bench
	$(BUILD)/bench/phase_bench $(ARGS)

# For example: make bench-disk ARGS="uniform /mnt/fast"
bench-disk: install
	cmake -S . -B $(BUILD) -DKEYROW_BENCH=ON
	cmake --build $(BUILD) --target disk_bench
	$(BUILD)/bench/disk_bench $(or $(ARGS),uniform build)

bench-registers: install
	cmake -S . -B $(BUILD) -DKEYROW_BENCH=ON
	cmake --build $(BUILD) --target register_bench
	$(BUILD)/bench/register_bench

contenders: install .venv/bench.group
	cmake -S . -B $(BUILD) -DKEYROW_BENCH=ON
	cmake --build $(BUILD) --target contenders

# For example: make bench ARGS="update step --dims 64"
bench: contenders
	python bench/run.py --library $(BUILD)/bench/libcontenders.so $(ARGS)

# For example: make bench-compare ARGS="old old/site old/build/bench/libcontenders.so --workloads step --dims 64"
bench-compare: contenders
	python bench/compare.py --library $(BUILD)/bench/libcontenders.so $(ARGS)

# Installs the optional peers, several GB. `make bench` then includes them.
bench-peers: build/peers/fbgemm/ready build/peers/tfra/ready build/peers/torchrec/ready

# It shares FBGEMM's environment. Its own requirements would bring FBGEMM's build for GPUs.
build/peers/torchrec/ready: build/peers/fbgemm/ready
	python -m venv --without-pip $(@D)
	echo $(CURDIR)/$(<D)/lib/*/site-packages > $$(echo $(@D)/lib/*/site-packages)/fbgemm.pth
	python -m pip --python $(@D)/bin/python install --quiet --no-compile --no-deps --group torchrec
	touch $@

build/peers/%/ready: | .venv/ready
	python -m venv --without-pip $(@D)
	python -m pip --python $(@D)/bin/python install --quiet --no-compile --group $*
	touch $@

bench-features bench-sweep bench-survey: bench-%: contenders
	python bench/$*.py --library $(BUILD)/bench/libcontenders.so $(ARGS)

# Needs Debian's clang-22, clang-format-22, clang-tidy-22 and libomp-22-dev.
lint: lint-cpp lint-python

lint-cpp: install
	clang-format-22 --dry-run --Werror $(CXX_FILES)
	cmake -S . -B $(BUILD) -DKEYROW_TESTS=ON -DKEYROW_BENCH=ON
	python scripts/clang_tidy.py $(BUILD)

lint-python: install .venv/lint.group .venv/bench.group .venv/docs.group
	ruff check
	ruff format --check
	mypy

format: .venv/lint.group
	clang-format-22 -i $(CXX_FILES)
	ruff check --select I --fix
	ruff format

install: .venv/build.group .venv/demo.group
	@echo "Building keyrow (about three minutes the first time)"
	python -m pip install --quiet --no-build-isolation --no-deps -Cbuild-dir=$(BUILD) --editable .

packages: .venv/ready
	$(MAKE) --jobs=1 $(patsubst %,.venv/%.group,demo test lint bench docs)

.venv/%.group: pyproject.toml | .venv/ready
	python -m pip install --group $*
	touch $@

.venv/ready:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet "pip>=25.1"
	touch $@
