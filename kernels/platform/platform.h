// What differs between Linux and Windows, or between their compilers. Only platform.cc asks which.
#pragma once

#include <cstdint>
#include <string>

namespace roideploy::platform {

// A slot in which each thread keeps a block from malloc, until it ends. It is no thread_local: in a
// loaded library, the first use of one allocates, and glibc aborts the process if that fails.
class ThreadSlot {
 public:
  ThreadSlot();

  void* get() const;
  bool set(void* block) const;

 private:
  uintptr_t key_;
};

// Of a steady clock, which is quick to read and may lag by a few of them.
int64_t coarse_milliseconds();

// Each also means that the system saves those registers. Both are false on other architectures.
struct X86Features {
  bool avx2, avx512;
};
X86Features x86_features();

// The file names of NVIDIA's libraries.
const char* cuda_driver_name();
std::string versioned_library_name(const std::string& name, int major);

// These give null if there is none. `loaded_library` loads nothing.
void* open_library(const std::string& name);
void* loaded_library(const std::string& name);
void* find_symbol(void* library, const char* name);

}  // namespace roideploy::platform
