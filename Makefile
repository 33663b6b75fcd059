# Each target sets up what it needs in .venv and build/.
PYTHON ?= python3
JOBS ?= $(shell nproc)
BUILD := build/release
export PATH := $(CURDIR)/.venv/bin:$(PATH)

CXX_FILES = $(shell find include src python tests bench examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')
# Threads that spin would take the cores from the other workers.
PYTEST = OMP_WAIT_POLICY=passive pytest --numprocesses $(JOBS) --dist worksteal
CTEST = OMP_WAIT_POLICY=passive ctest --output-on-failure --parallel $(JOBS) --timeout 900

# $(call sanitized,folder,sanitizers,target) builds with Clang, whose OpenMP the sanitizers know.
define sanitized
	cmake -S . -B build/$1 -G Ninja -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_CXX_FLAGS_RELEASE=-O1 \
	  -DKEYROW_CUDA=OFF -DKEYROW_TESTS=ON -DKEYROW_SANITIZE=$2
	cmake --build build/$1 --target $3 --parallel $(JOBS)
endef
CHECKS := address,undefined
FUZZED := $(CHECKS),fuzzer-no-link
export LSAN_OPTIONS := suppressions=$(CURDIR)/tests/cpp/leaks.supp:print_suppressions=0

# The quicker Python tests run again, with each table on the pretend GPU.
ON_SIMT ?= $(patsubst %,tests/python/test_%.py,arguments ascend collection modules optimizers)

.PHONY: demo test test-sanitized test-threads test-long test-neon test-packages fuzz bench \
	bench-fused bench-peers bench-registers bench-scaling bench-survey bench-sweep contenders lint format install

demo: install
	python examples/movielens.py

test: install .venv/test.group
	cmake -S . -B $(BUILD) -DKEYROW_TESTS=ON
	cmake --build $(BUILD) --target keyrow_tests --parallel $(JOBS)
	$(CTEST) --test-dir $(BUILD)
	$(PYTEST)
	PYTHONPATH=tests/python $(PYTEST) -p on_gpu --simt=$(BUILD)/tests/simt/libcore_on_simt.so $(ON_SIMT)

# These three need Debian's clang, libclang-rt-dev and libomp-dev.
test-sanitized: .venv/build.group
	$(call sanitized,sanitized,$(CHECKS),keyrow_tests)
	$(CTEST) --test-dir build/sanitized

test-threads: .venv/build.group
	$(call sanitized,threads,thread,table_test)
	TSAN_OPTIONS=ignore_noninstrumented_modules=1 OMP_WAIT_POLICY=passive \
	  build/threads/tests/cpp/table_test --gtest_filter='Threads.*:Index.*Threads'

FUZZ_SECONDS ?= 600
fuzz: .venv/build.group
	$(call sanitized,fuzz,$(FUZZED),fuzzers)
	cmake -B build/fuzz -DKEYROW_FUZZ_LIMIT=-max_total_time=$(FUZZ_SECONDS)
	$(CTEST) --test-dir build/fuzz --tests-regex fuzz_

# After `make test`: ten million calls against the model, more refused allocations, 200 killed saves.
test-long:
	KEYROW_EPISODES=400 $(BUILD)/tests/cpp/model/model_test --gtest_filter=Model.Tiny*
	KEYROW_EPISODES=10 $(BUILD)/tests/cpp/model/model_test --gtest_filter=-Model.Tiny*
	KEYROW_KILLS=200 pytest tests/python/test_checkpoint_faults.py

test-packages: .venv/ready
	scripts/check-packages $(ARGS)

# Needs Debian's g++-aarch64-linux-gnu, qemu-user and googletest.
test-neon: .venv/build.group
	cmake -S . -B build/neon -G Ninja --toolchain cmake/aarch64.cmake -DKEYROW_TESTS=ON
	cmake --build build/neon --target keyrow_tests --parallel $(JOBS)
	ctest --test-dir build/neon --output-on-failure --parallel

bench-fused: install
	python bench/fused.py $(ARGS)

bench-scaling: install
	python bench/scaling.py $(ARGS)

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

# Installs the optional peers, several GB. `make bench` then includes them.
bench-peers: build/peers/fbgemm/ready build/peers/tfra/ready

build/peers/%/ready: | .venv/ready
	python -m venv --without-pip $(@D)
	python -m pip --python $(@D)/bin/python install --quiet --no-compile --group $*
	touch $@

bench-sweep bench-survey: bench-%: contenders
	python bench/$*.py --library $(BUILD)/bench/libcontenders.so $(ARGS)

lint: install .venv/lint.group .venv/bench.group
	clang-format --dry-run --Werror $(CXX_FILES)
	ruff check
	ruff format --check
	mypy
	cmake -S . -B $(BUILD) -DKEYROW_TESTS=ON -DKEYROW_BENCH=ON
	python scripts/clang_tidy.py $(BUILD)

format: .venv/lint.group
	clang-format -i $(CXX_FILES)
	ruff check --select I --fix
	ruff format

install: .venv/build.group .venv/demo.group
	@echo "Building keyrow (about three minutes the first time)"
	python -m pip install --quiet --no-build-isolation --no-deps -Cbuild-dir=$(BUILD) --editable .

.venv/%.group: pyproject.toml | .venv/ready
	python -m pip install --group $*
	touch $@

.venv/ready:
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet "pip>=25.1"
	touch $@
