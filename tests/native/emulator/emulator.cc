// Schedules the fibers of a launch. The environment steers it:
//   EMULATOR_ORDER          rising (the default), falling or shuffled: of blocks, and of threads
//   EMULATOR_SKIP_BARRIER   the file name and line, such as table.h:12, of a barrier to leave out
//   EMULATOR_LOADS          a file to which each launch appends its number of __ldg calls
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "cuda_runtime.h"

extern "C" {
__attribute__((weak)) void __sanitizer_start_switch_fiber(void**, const void*, size_t);
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void*, const void**, size_t*);
}

#define UNCHECKED __attribute__((noinline, no_sanitize("address", "undefined")))

namespace emulator {
namespace {

constexpr size_t kStackBytes = 128 << 10;

struct Fiber {
  void* registers[5];
  const void* stack;
  size_t stack_bytes;
  bool started;
  int line;  // of the barrier at which it waits, or 0 once the kernel has returned
};

Fiber scheduler, fibers[1024], *running;
const std::function<void()>* current_kernel;

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

[[noreturn]] UNCHECKED void enter(Fiber& fiber) { __builtin_longjmp(fiber.registers, 1); }

UNCHECKED void arrive(void* fake_stack, Fiber& from) {
  if (!__sanitizer_finish_switch_fiber) return;
  __sanitizer_finish_switch_fiber(fake_stack, &from.stack, &from.stack_bytes);
}

// swapcontext makes a system call, and would take most of the time, so it only starts a fiber.
UNCHECKED void switch_to(Fiber& from, Fiber& to, ucontext_t* start = nullptr) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber)
    __sanitizer_start_switch_fiber(&fake_stack, to.stack, to.stack_bytes);
  if (__builtin_setjmp(from.registers) == 0) {
    if (start) setcontext(start);
    enter(to);
  }
  arrive(fake_stack, to);
}

void fiber_main() {
  arrive(nullptr, scheduler);
  for (;;) {
    (*current_kernel)();
    running->line = 0;
    switch_to(*running, scheduler);
  }
}

void resume(unsigned thread) {
  threadIdx.x = thread;
  running = &fibers[thread];
  if (running->started) return switch_to(scheduler, *running);
  static ucontext_t start;
  getcontext(&start);
  running->stack = start.uc_stack.ss_sp = std::malloc(kStackBytes);
  running->stack_bytes = start.uc_stack.ss_size = kStackBytes;
  running->started = true;
  makecontext(&start, fiber_main, 0);
  switch_to(scheduler, *running, &start);
}

std::vector<unsigned> in_order(unsigned count) {
  static const std::string order = setting("EMULATOR_ORDER");
  static std::mt19937 random(1);
  std::vector<unsigned> indices(count);
  std::iota(indices.begin(), indices.end(), 0u);
  if (order == "falling") std::reverse(indices.begin(), indices.end());
  if (order == "shuffled") std::shuffle(indices.begin(), indices.end(), random);
  return indices;
}

void run_block() {
  const std::vector<unsigned> threads = in_order(blockDim.x);
  do {
    for (const unsigned thread : threads) resume(thread);
    const auto agrees = [](const Fiber& fiber) { return fiber.line == fibers[0].line; };
    if (!std::all_of(fibers, fibers + blockDim.x, agrees)) {
      std::fputs("the threads of a block did not all reach the same barrier\n", stderr);
      std::abort();
    }
  } while (fibers[0].line != 0);
}

}  // namespace

void barrier(const char* file, int line) {
  static const std::string skipped = setting("EMULATOR_SKIP_BARRIER");
  if (!skipped.empty() && skipped == std::strrchr(file, '/') + 1 + (":" + std::to_string(line)))
    return;
  running->line = line;
  switch_to(*running, scheduler);
}

cudaError_t run(const cudaLaunchConfig_t& config, const std::function<void()>& kernel) {
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  if (gridDim.x < 1 || gridDim.x > INT32_MAX || blockDim.x < 1 || blockDim.x > std::size(fibers)) {
    return cudaErrorInvalidConfiguration;
  }
  current_kernel = &kernel;
  loads = 0;
  for (const unsigned block : in_order(gridDim.x)) {
    blockIdx.x = block;
    run_block();
  }
  static const std::string report = setting("EMULATOR_LOADS");
  if (!report.empty()) std::ofstream(report, std::ios::app) << loads << "\n";
  return cudaSuccess;
}

}  // namespace emulator
