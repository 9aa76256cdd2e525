#include "cpu/scratch.h"

#include <cstdlib>
#include <new>

#include "cpu/thread_key.h"

namespace roideploy::cpu {
namespace {

constexpr size_t kLine = 64;

}  // namespace

float* thread_scratch(size_t count) {
  static const ThreadKey slot;
  // The first cache line holds the capacity.
  void* block = pthread_getspecific(slot.key);
  if (!block || *static_cast<size_t*>(block) < count) {
    pthread_setspecific(slot.key, nullptr);
    std::free(block);
    block = std::aligned_alloc(kLine, (count * sizeof(float) / kLine + 2) * kLine);
    if (!block || pthread_setspecific(slot.key, block) != 0) {
      std::free(block);
      throw std::bad_alloc();
    }
    *static_cast<size_t*>(block) = count;
  }
  return static_cast<float*>(block) + kLine / sizeof(float);
}

}  // namespace roideploy::cpu
