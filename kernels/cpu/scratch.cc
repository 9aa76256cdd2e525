#include "cpu/scratch.h"

#include <cstdint>
#include <cstdlib>
#include <new>

#include "platform/platform.h"

namespace roideploy::cpu {
namespace {

constexpr size_t kLine = 64;

}  // namespace

float* thread_scratch(size_t count) {
  static const platform::ThreadSlot slot;
  // The block starts with its capacity, and the floats start on the next cache line.
  void* block = slot.get();
  if (!block || *static_cast<size_t*>(block) < count) {
    slot.set(nullptr);
    std::free(block);
    block = std::malloc((count * sizeof(float) / kLine + 2) * kLine);
    if (!block || !slot.set(block)) {
      std::free(block);
      throw std::bad_alloc();
    }
    *static_cast<size_t*>(block) = count;
  }
  const size_t gap = kLine - reinterpret_cast<uintptr_t>(block) % kLine;
  return static_cast<float*>(block) + gap / sizeof(float);
}

}  // namespace roideploy::cpu
