#include "cpu/scratch.h"

#include <pthread.h>

#include <cstdlib>
#include <new>
#include <system_error>

namespace roideploy::cpu {
namespace {

constexpr size_t kLine = 64;

// A pthread key and not thread_local: in a loaded library, the first use of a thread_local
// allocates, and glibc aborts the process if that fails. `free` also outlives the library.
struct Key {
  pthread_key_t key;

  Key() {
    if (const int code = pthread_key_create(&key, std::free)) {
      throw std::system_error(code, std::generic_category(), "no thread-local storage");
    }
  }
};

}  // namespace

float* thread_scratch(size_t count) {
  static const Key slot;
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
