// A slot in which each thread keeps a block from malloc, until it ends.
#pragma once

#include <pthread.h>

#include <cstdlib>
#include <system_error>

namespace roideploy::cpu {

// A pthread key and not thread_local: in a loaded library, the first use of a thread_local
// allocates, and glibc aborts the process if that fails. `free` also outlives the library.
struct ThreadKey {
  pthread_key_t key;

  ThreadKey() {
    if (const int code = pthread_key_create(&key, std::free)) {
      throw std::system_error(code, std::generic_category(), "no thread-local storage");
    }
  }
};

}  // namespace roideploy::cpu
