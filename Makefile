PYTHON ?= python3
FUZZ_SECONDS ?= 1200
export PATH := $(CURDIR)/.venv/bin:$(PATH)

NATIVE_SOURCES = $(shell find kernels plugins tests examples -path tests/data -prune -o -regex '.*\.\(h\|c\|cc\|cu\)' -print)
# The test builds reuse the headers that the release build downloaded.
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DROIDEPLOY_TESTS=ON -DROIDEPLOY_WERROR=ON \
	-DROIDEPLOY_CUDA=OFF \
	-DROIDEPLOY_HIGHWAY_ROOT=$(CURDIR)/build/release/headers/highway \
	-DROIDEPLOY_ONNXRUNTIME_ROOT=$(CURDIR)/build/release/headers/onnxruntime
MEMORY_CHECKS = address,undefined,float-cast-overflow
TWO_WORKERS = -n 2 --dist loadfile --no-loadscope-reorder
PYTEST = OMP_WAIT_POLICY=passive pytest $(TWO_WORKERS)
WITH_GPU_RUNTIME = PYTHONPATH=$(CURDIR)/.venv/runtimes/onnxruntime-gpu
ON_OLDEST_PYTORCH = tests/runtimes/test_torch_*.py tests/export/test_export.py tests/export/test_checkpoints.py \
	tests/check/test_modules.py tests/detectors/test_what_users_bring.py
RUNTIMES = $(patsubst tests/runtimes/requirements/%.txt,.venv/runtimes/%,$(wildcard tests/runtimes/requirements/*.txt))
FRAMEWORKS = .venv/frameworks/detectron2/ready .venv/frameworks/mmdet/ready
in_environment = OMP_WAIT_POLICY=passive PYTHONPATH=tests .venv/$(1)/bin/python

.PHONY: demo check test test-frameworks zoo test-gpu rehearse-gpu test-cpus fuzz bench-detectors bench-rotated bench-triton shapes install native lint format clean

demo: install
	python examples/demo.py build/demo
	roideploy bench fpn-box

# The part of `make test` that needs no other build or runtime, and takes a few minutes.
check: lint
	$(PYTEST) -q -m "quick and not gpu"

test: lint native $(RUNTIMES) .venv/oldest-pytorch/ready test-frameworks
	$(PYTEST) -m "not gpu"
	$(WITH_GPU_RUNTIME) $(PYTEST) -k "gpu or onnxruntime or test_export.py"
	$(call in_environment,oldest-pytorch) -m pytest $(TWO_WORKERS) -m "not gpu" $(ON_OLDEST_PYTORCH)

# Against the real detectron2, mmdetection and mmrotate, each in its own environment.
test-frameworks: install $(FRAMEWORKS)
	$(call in_environment,frameworks/detectron2) -m pytest $(TWO_WORKERS) tests/frameworks/detectron2
	$(call in_environment,frameworks/mmdet) -m pytest $(TWO_WORKERS) tests/frameworks/mmdet

# Says which configurations of their zoos the adapters accept.
zoo: install $(FRAMEWORKS)
	$(call in_environment,frameworks/detectron2) -m frameworks.zoo detectron2
	$(call in_environment,frameworks/mmdet) -m frameworks.zoo mmdet
	$(call in_environment,frameworks/mmdet) -m frameworks.zoo mmrotate

# Installs nothing, and builds in build/gpu.
test-gpu:
	@PYTHONPATH=tests$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m device

# The same steps on the CPU, for a machine with no GPU.
rehearse-gpu:
	@PYTHONPATH=tests$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m device --rehearse

# Needs Debian's qemu-user and g++-aarch64-linux-gnu.
test-cpus: install
	$(CONFIGURE) -B build/aarch64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
		-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
	cmake --build build/aarch64 --target driver
	ROIDEPLOY_TEST_QEMU=1 $(PYTEST) tests/operators -k qemu
	cc examples/c/pool.c -Ikernels/include build/release/lib/libroideploy.so -o build/pool
	LD_LIBRARY_PATH=build/release/lib qemu-x86_64 -cpu Nehalem build/pool | grep -x "5 6 9 10"

# Needs Clang with libFuzzer: Debian's clang and libclang-rt-dev.
fuzz: install
	$(CONFIGURE) -B build/fuzz -DCMAKE_CXX_COMPILER=clang++ -DROIDEPLOY_SANITIZE=fuzzer-no-link,$(MEMORY_CHECKS)
	cmake --build build/fuzz --target fuzz
	mkdir -p build/fuzz/corpus
	cd build/fuzz && tests/native/fuzz corpus -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -len_control=0 -timeout=20

bench-detectors bench-rotated bench-triton: export PYTHONPATH = tests

bench-detectors: install $(FRAMEWORKS)
	python tests/detectors/benchmark.py
	.venv/frameworks/detectron2/bin/python -m frameworks.benchmark detectron2
	.venv/frameworks/mmdet/bin/python -m frameworks.benchmark mmdet

bench-rotated: install $(FRAMEWORKS)
	.venv/frameworks/detectron2/bin/python -m frameworks.benchmark_rotated detectron2
	.venv/frameworks/mmdet/bin/python -m frameworks.benchmark_rotated mmdet

bench-triton: install .venv/runtimes/triton
	python -W ignore -m serving.load

# Trains the tests' tiny Mask R-CNN anew.
shapes: .venv/ready
	PYTHONPATH=tests python tests/detectors/train_shapes.py

.venv/ready: requirements-dev.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet -r requirements-dev.txt
	touch $@

# Other releases of the runtimes, each in a folder of its own, since they cannot share one.
.venv/runtimes/%: tests/runtimes/requirements/%.txt | .venv/ready
	rm -rf $@
	.venv/bin/python -m pip install --quiet --no-deps --target $@ -r $<

.venv/oldest-pytorch/ready: tests/environments.py pyproject.toml | .venv/ready
	.venv/bin/python $< oldest-pytorch $(@D)
	touch $@

.venv/frameworks/%/ready: tests/environments.py .venv/ready
	.venv/bin/python $< $* $(@D)
	touch $@

install: .venv/ready
	.venv/bin/python -m pip install --quiet --no-build-isolation --editable . -Cbuild-dir=build/release \
		-Ccmake.define.ROIDEPLOY_WERROR=ON -Ccmake.define.ROIDEPLOY_TESTS=ON

native: install
	$(CONFIGURE) -B build/asan -DROIDEPLOY_SANITIZE=$(MEMORY_CHECKS)
	cmake --build build/asan
	$(CONFIGURE) -B build/tsan -DROIDEPLOY_SANITIZE=thread
	cmake --build build/tsan --target driver

lint: install
	ruff check
	ruff format --check
	mypy
	lint-imports --no-logo
	pytest -q --noconftest tests/production/test_includes.py
	@clang-format --dry-run --Werror $(NATIVE_SOURCES)

format: .venv/ready
	ruff check --fix-only
	ruff format
	@clang-format -i $(NATIVE_SOURCES)

clean:
	rm -rf build dist
