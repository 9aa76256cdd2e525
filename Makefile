PYTHON ?= python3
FUZZ_SECONDS ?= 1200
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.venv/tools/bin:$(PATH)
# Without bytecode, each process spends seconds on compiling its imports. pip leaves it out, since
# most files are never imported.
unexport PYTHONDONTWRITEBYTECODE
# torch.compile would need the openssl program to precompile its headers.
export TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS = 0

# The tests need nvcc 12.8 or later. If neither CUDA_HOME nor the PATH has it, they install NVIDIA's
# wheels, which each later run of make then uses.
NVCC_IS_NEW := $(shell PATH="$${CUDA_HOME:+$$CUDA_HOME/bin:}$$PATH" nvcc --list-gpu-code 2>/dev/null | grep sm_120)
NVCC = $(if $(NVCC_IS_NEW),,.venv/nvcc/ready)
ifneq ($(wildcard .venv/nvcc/ready),)
NVCC = .venv/nvcc/ready
export CUDA_HOME := $(CURDIR)/.venv/nvcc/nvidia/cu13
export PATH := $(CUDA_HOME)/bin:$(PATH)
endif

export ZIG_FOLDER = $(CURDIR)/.venv/zig/ziglang
export ZIG_GLOBAL_CACHE_DIR = $(CURDIR)/build/windows/zig

NATIVE_SOURCES = $(shell find kernels plugins tests examples -regex '.*\.\(h\|c\|cc\|cu\)')
# The test builds share the headers of the release build.
HEADERS = build/release/headers/highway build/release/headers/onnxruntime
CONFIGURE = cmake -S . -G Ninja --log-level=WARNING -DROIDEPLOY_TESTS=ON -DROIDEPLOY_WERROR=ON \
	-DROIDEPLOY_CUDA=OFF \
	-DROIDEPLOY_HIGHWAY_ROOT=$(CURDIR)/build/release/headers/highway \
	-DROIDEPLOY_ONNXRUNTIME_ROOT=$(CURDIR)/build/release/headers/onnxruntime
MEMORY_CHECKS = address,undefined,float-cast-overflow
TWO_WORKERS = -n 2 --dist loadfile --no-loadscope-reorder
NO_SPINNING = OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1
PYTEST = $(NO_SPINNING) pytest $(TWO_WORKERS)
CHOSEN = -m "not gpu and not more"
PART = tests/part.sh
WITH_GPU_RUNTIME = PYTHONPATH=$(CURDIR)/.venv/runtimes/onnxruntime-gpu
ON_OLDEST_PYTORCH = tests/runtimes/test_torch_*.py tests/export/test_export.py tests/export/test_checkpoints.py \
	tests/check/test_modules.py tests/detectors/test_what_users_bring.py
RUNTIMES = $(patsubst tests/runtimes/requirements/%.txt,.venv/runtimes/%,$(wildcard tests/runtimes/requirements/*.txt))
FRAMEWORKS = .venv/frameworks/detectron2/ready .venv/frameworks/mmdet/ready
ENVIRONMENTS = $(FRAMEWORKS) .venv/oldest-pytorch/ready $(RUNTIMES)
SUITES = suite-main suite-mmdet suite-detectron2 suite-oldest-pytorch suite-onnxruntime-gpu suite-cuda-provider
TWO_JOBS = --no-print-directory --jobs 2
# The oldest PyTorch runs openssl all the same, and finds it in its own environment.
in_environment = $(NO_SPINNING) PATH="$$PATH:$(CURDIR)/.venv/$(1)/bin" PYTHONPATH=tests$(2) .venv/$(1)/bin/python

.PHONY: help demo check test test-more test-downstream test-frameworks zoo zoo-exports test-gpu rehearse-gpu test-cpus wheel-windows test-windows bench-windows install-windows fuzz bench-detectors bench-attention bench-tuned bench-ends bench-rotated bench-tiles bench-triton shapes install native asan tsan lint site format clean $(SUITES)

## Exports, runs, quantises and times a tiny detector, in build/demo. It needs no nvcc.
demo: install
	@examples/demo.sh

## The linters, and a quick part of the tests that passes through every layer.
check: $(NVCC)
	@$(MAKE) --no-print-directory lint
	$(PYTEST) -q -m "quick and not gpu"

# Installs overlap compiles, and the small suites run in turn beside the main one, so that no core
# waits. A failed suite does not stop the others.
## Builds, lints and runs the suites, each of which `make suite-NAME` runs again.
test: $(HEADERS) $(NVCC)
	@rm -f build/times
	@$(MAKE) $(TWO_JOBS) asan tsan lint $(ENVIRONMENTS) && $(MAKE) $(TWO_JOBS) --keep-going $(SUITES); \
		status=$$?; echo; cat build/times; exit $$status

## After `make test`: more seeds, families, exporters and compilers, rehearse-gpu and test-downstream.
test-more:
	@$(MAKE) $(TWO_JOBS) --keep-going suite-main suite-mmdet suite-detectron2 CHOSEN='-m "more and not gpu"'
	@$(MAKE) --no-print-directory rehearse-gpu test-downstream

## With the real torchgeo, and the maintained forks of mmdetection and mmrotate.
test-downstream: .venv/downstream/torchgeo .venv/downstream/forks .venv/frameworks/mmdet/ready
	PYTHONPATH=.venv/downstream/torchgeo pytest tests/frameworks/torchgeo
	$(call in_environment,frameworks/mmdet,:.venv/downstream/forks) -m pytest -n 2 $(CHOSEN) tests/frameworks/mmdet

## The part of `make test` that uses the real detectron2, mmdetection and mmrotate.
test-frameworks: install $(FRAMEWORKS)
	@$(MAKE) $(TWO_JOBS) suite-mmdet suite-detectron2

## Lists these targets.
help:
	@awk -F: '/^## /{text = substr($$0, 4); getline; printf "%-16s %s\n", $$1, text}' Makefile

# The suites of `make test`, which first makes what they need.
suite-main:
	$(PART) main $(PYTEST) $(CHOSEN)

suite-mmdet suite-detectron2: suite-%:
	$(PART) $* $(call in_environment,frameworks/$*) -m pytest $(CHOSEN) tests/frameworks/$*

suite-oldest-pytorch:
	$(PART) oldest-pytorch $(call in_environment,oldest-pytorch) -m pytest $(CHOSEN) $(ON_OLDEST_PYTORCH)

suite-onnxruntime-gpu:
	$(PART) onnxruntime-gpu $(WITH_GPU_RUNTIME) $(NO_SPINNING) pytest -m "not more" -k "gpu or onnxruntime or test_export.py"

suite-cuda-provider:
	$(PART) cuda-provider PYTHONPATH=tests python -m support.stand_in_cuda -m pytest --confcutdir tests/cuda_provider tests/cuda_provider

## Says which configurations of those frameworks' zoos are accepted, and why any is not.
zoo: install $(FRAMEWORKS)
	$(call in_environment,frameworks/detectron2) -m frameworks.zoo detectron2
	$(call in_environment,frameworks/mmdet) -m frameworks.zoo mmdet
	$(call in_environment,frameworks/mmdet) -m frameworks.zoo mmrotate

## Exports and checks enough of them to cover every class of layer.
zoo-exports: install $(FRAMEWORKS)
	$(call in_environment,frameworks/detectron2) -m frameworks.zoo detectron2 --distinct --export torchscript
	$(call in_environment,frameworks/mmdet) -m frameworks.zoo mmdet --distinct --export torchscript
	$(call in_environment,frameworks/mmdet) -m frameworks.zoo mmrotate --distinct --export torchscript

## Checks and times all that needs a GPU. It installs nothing, and builds in build/gpu.
test-gpu:
	@PYTHONPATH=tests$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m device

## The same steps on a CPU, to test that target. Its tables say nothing of a GPU.
rehearse-gpu:
	@PYTHONPATH=tests$${PYTHONPATH:+:$$PYTHONPATH} $(PYTHON) -m device --rehearse

## The operators without AVX and on aarch64. Needs qemu-user and g++-aarch64-linux-gnu.
test-cpus: install
	$(CONFIGURE) -B build/aarch64 -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
		-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++
	cmake --build build/aarch64 --target driver
	ROIDEPLOY_TEST_QEMU=1 $(PYTEST) tests/operators -k qemu
	cc examples/c/pool.c -Ikernels/include build/release/lib/libroideploy.so -o build/pool
	LD_LIBRARY_PATH=build/release/lib qemu-x86_64 -cpu Nehalem build/pool | grep -x "5 6 9 10"

## A wheel for 64-bit Windows, with no CUDA, in build/windows/dist.
wheel-windows: $(HEADERS) .venv/zig/ready
	rm -rf build/windows/dist
	ROIDEPLOY_CUDA=OFF $(PART) wheel-windows .venv/bin/python -m pip wheel --quiet --no-deps --no-build-isolation . \
		--wheel-dir build/windows/dist -Cbuild-dir=build/windows/cmake -Cwheel.tags=py3-none-win_amd64 -Cinstall.strip=false \
		-Ccmake.toolchain-file=$(CURDIR)/cmake/windows-x86_64.cmake \
		-Ccmake.define.ROIDEPLOY_WERROR=ON -Ccmake.define.ROIDEPLOY_TESTS=ON \
		-Ccmake.define.ROIDEPLOY_HIGHWAY_ROOT=$(CURDIR)/build/release/headers/highway \
		-Ccmake.define.ROIDEPLOY_ONNXRUNTIME_ROOT=$(CURDIR)/build/release/headers/onnxruntime

## Compares that wheel with the build for Linux. Needs Debian's wine and wine64.
test-windows: install-windows
	ROIDEPLOY_TEST_WINE=1 $(PART) windows $(PYTEST) $(CHOSEN) tests/windows tests/operators -k wine

## Times the two builds in turns.
bench-windows: install-windows
	PYTHONPATH=tests python -m windows.benchmark

install-windows: install
	@$(MAKE) $(TWO_JOBS) wheel-windows .venv/windows/ready
	python -m pip install --quiet --no-deps --upgrade --platform win_amd64 \
		--target .venv/windows/python/Lib/site-packages build/windows/dist/*.whl

## libFuzzer on the C API and the plugin fields, for FUZZ_SECONDS. Needs clang and libclang-rt-dev.
fuzz: install
	$(CONFIGURE) -B build/fuzz -DCMAKE_CXX_COMPILER=clang++ -DROIDEPLOY_SANITIZE=fuzzer-no-link,$(MEMORY_CHECKS)
	cmake --build build/fuzz --target fuzz
	mkdir -p build/fuzz/corpus
	cd build/fuzz && tests/native/fuzz corpus -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -len_control=0 -timeout=20

bench-detectors bench-attention bench-tuned bench-ends bench-rotated bench-triton: export PYTHONPATH = tests

## Times whole detectors beside their frameworks' own.
bench-detectors: install $(FRAMEWORKS)
	python tests/detectors/benchmark.py
	.venv/frameworks/detectron2/bin/python -m frameworks.benchmark detectron2
	.venv/frameworks/mmdet/bin/python -m frameworks.benchmark mmdet

## Times whole models with deformable attention beside their stock export.
bench-attention: install
	python -W ignore -m attention.benchmark

## Times and scores MODEL, a folder from examples/voc with the backbone BODY, on DATA.
bench-tuned: install
	python -m detectors.benchmark_tuned $(MODEL) $(BODY) $(DATA)

## Times the steps around a detector's network.
bench-ends: install $(FRAMEWORKS)
	.venv/frameworks/mmdet/bin/python tests/detectors/benchmark_ends.py

## Times the rotated operators beside detectron2's and mmcv's.
bench-rotated: install $(FRAMEWORKS)
	.venv/frameworks/detectron2/bin/python -m frameworks.benchmark_rotated detectron2
	.venv/frameworks/mmdet/bin/python -m frameworks.benchmark_rotated mmdet

# The peers are kept apart, since OpenCV changes what other packages do.
## Compares tiles with SAHI's and supervision's slicers, and times two huge TIFFs.
bench-tiles: install
	python -m pip install --quiet --no-deps --upgrade --target .venv/slicers sahi==0.12.8 opencv-python-headless==5.1.0.95
	PYTHONPATH=tests:.venv/slicers python -W ignore -m tiles.benchmark

## Sends 2,000 requests from 16 clients to a real Triton server, and checks each answer.
bench-triton: install .venv/runtimes/triton
	python -W ignore -m serving.load

## Trains the examples' tiny Mask R-CNN anew, and replaces its weights.
shapes: .venv/ready
	python examples/shapes/train.py examples/shapes/weights.safetensors

.venv/build-tools: requirements-build.txt
	test -x .venv/bin/pip || tests/make_venv.sh $(PYTHON)
	.venv/bin/python -m pip install --quiet -r $<
	touch $@

.venv/ready: requirements-dev.txt .venv/build-tools
	$(PART) requirements .venv/bin/python -m pip install --quiet --no-compile -r $<
	touch $@

# An earlier build would remember another compiler.
.venv/nvcc/ready: requirements-nvcc.txt | .venv/build-tools
	rm -rf $(@D) build/*/CMakeCache.txt
	.venv/bin/python -m pip install --quiet --target $(@D) -r $<
	touch $@

.venv/zig/ready: | .venv/build-tools
	.venv/bin/python -m pip install --quiet --upgrade --target $(@D) ziglang==0.15.2
	touch $@

.venv/windows/ready: tests/windows/environment.py | .venv/ready .venv/zig/ready
	$(PART) install-windows PYTHONPATH=tests .venv/bin/python -m windows.environment
	touch $@

.venv/tools/ready: tests/environments.py | .venv/build-tools
	.venv/bin/python $< tools $(@D)
	touch $@

$(HEADERS): | .venv/build-tools
	.venv/bin/python cmake/fetch_headers.py $(@F) $@

# Other releases of the runtimes, each in a folder of its own, since they cannot share one.
.venv/runtimes/%: tests/runtimes/requirements/%.txt | .venv/ready
	rm -rf $@
	$(PART) install-$* .venv/bin/python -m pip install --quiet --no-compile --no-deps --target $@ -r $<

.venv/downstream/%: tests/frameworks/%.txt | .venv/ready
	rm -rf $@
	.venv/bin/python -m pip install --quiet --no-compile --no-deps --target $@ -r $<

.venv/oldest-pytorch/ready: tests/environments.py pyproject.toml | install
	$(PART) install-oldest-pytorch .venv/bin/python $< oldest-pytorch $(@D)
	touch $@

.venv/frameworks/%/ready: tests/environments.py .venv/ready | install
	$(PART) install-$* .venv/bin/python $< $* $(@D)
	touch $@

install: .venv/ready
	$(PART) release .venv/bin/python -m pip install --quiet --no-build-isolation --editable . -Cbuild-dir=build/release \
		-Ccmake.define.ROIDEPLOY_WERROR=ON -Ccmake.define.ROIDEPLOY_TESTS=ON

## Rebuilds the libraries and their sanitizer builds.
native: install asan tsan

asan: $(HEADERS)
	$(CONFIGURE) -B build/asan -DROIDEPLOY_SANITIZE=$(MEMORY_CHECKS)
	$(PART) asan cmake --build build/asan

# Threads share their work alike on every instruction set, so one will do.
tsan: $(HEADERS)
	$(CONFIGURE) -B build/tsan -DROIDEPLOY_SANITIZE=thread -DCMAKE_CXX_FLAGS=-DHWY_COMPILE_ONLY_STATIC
	$(PART) tsan cmake --build build/tsan --target driver

## The linters, and the site.
lint: install .venv/tools/ready site
	ruff check
	ruff format --check
	$(PART) mypy mypy
	lint-imports --no-logo
	actionlint
	pytest -q --noconftest tests/production/test_includes.py
	@clang-format --dry-run --Werror $(NATIVE_SOURCES)

## The manual and the reference, in build/site. `.venv/bin/mkdocs serve` adds search.
site: install
	NO_MKDOCS_2_WARNING=1 mkdocs build --strict

## Formats Python and C++.
format: .venv/ready
	ruff check --fix-only
	ruff format
	@clang-format -i $(NATIVE_SOURCES)

clean:
	rm -rf build dist
