#include "platform/platform.h"

#include <array>
#include <cstdlib>
#include <system_error>

#ifdef _WIN32
#include <windows.h>
#else
#include <dlfcn.h>
#include <pthread.h>
#include <time.h>
#endif

#if defined(_M_X64) && defined(_MSC_VER)
#include <intrin.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

namespace roideploy::platform {

#ifdef _WIN32

namespace {

// Hosts keep pointers into a plugin after they close it, so it is never unloaded. On Linux, a flag
// of the linker says so.
const bool kIsPinned = [] {
  HMODULE self;
  return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                            reinterpret_cast<LPCWSTR>(&kIsPinned), &self) != 0;
}();

void WINAPI free_block(void* block) { std::free(block); }

}  // namespace

ThreadSlot::ThreadSlot() : key_(FlsAlloc(free_block)) {
  if (key_ == FLS_OUT_OF_INDEXES)
    throw std::system_error(int(GetLastError()), std::system_category(), "no thread-local storage");
}

void* ThreadSlot::get() const { return FlsGetValue(DWORD(key_)); }
bool ThreadSlot::set(void* block) const { return FlsSetValue(DWORD(key_), block) != 0; }

int64_t coarse_milliseconds() { return int64_t(GetTickCount64()); }

const char* cuda_driver_name() { return "nvcuda.dll"; }
std::string versioned_library_name(const std::string& name, int major) {
  return name + "_" + std::to_string(major) + ".dll";
}

void* open_library(const std::string& name) { return LoadLibraryA(name.c_str()); }
void* loaded_library(const std::string& name) { return GetModuleHandleA(name.c_str()); }
void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

#else

ThreadSlot::ThreadSlot() {
  pthread_key_t key;
  if (const int code = pthread_key_create(&key, std::free))
    throw std::system_error(code, std::generic_category(), "no thread-local storage");
  key_ = key;
}

void* ThreadSlot::get() const { return pthread_getspecific(pthread_key_t(key_)); }
bool ThreadSlot::set(void* block) const {
  return pthread_setspecific(pthread_key_t(key_), block) == 0;
}

int64_t coarse_milliseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return int64_t(now.tv_sec) * 1000 + now.tv_nsec / 1000000;
}

const char* cuda_driver_name() { return "libcuda.so.1"; }
std::string versioned_library_name(const std::string& name, int major) {
  return "lib" + name + ".so." + std::to_string(major);
}

void* open_library(const std::string& name) { return dlopen(name.c_str(), RTLD_LAZY); }
void* loaded_library(const std::string& name) {
  return dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}
void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

#endif

#if defined(_M_X64) || defined(__x86_64__)

namespace {

using Registers = std::array<uint32_t, 4>;  // eax, ebx, ecx and edx

#ifdef _MSC_VER
Registers identify(int leaf) {
  int found[4];
  __cpuidex(found, leaf, 0);
  return {uint32_t(found[0]), uint32_t(found[1]), uint32_t(found[2]), uint32_t(found[3])};
}
uint32_t saved_state() { return uint32_t(_xgetbv(0)); }
#else
Registers identify(int leaf) {
  Registers found;
  __cpuid_count(leaf, 0, found[0], found[1], found[2], found[3]);
  return found;
}
uint32_t saved_state() {
  uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}
#endif

bool has_bits(uint32_t word, std::initializer_list<int> bits) {
  for (const int bit : bits) {
    if (!(word >> bit & 1)) return false;
  }
  return true;
}

}  // namespace

X86Features x86_features() {
  enum { kFma = 12, kSavesState = 27, kAvx = 28, kF16c = 29 };
  enum { kBmi = 3, kAvx2 = 5, kBmi2 = 8, kF = 16, kDq = 17, kCd = 28, kBw = 30, kVl = 31 };
  enum { kXmm = 1, kYmm = 2, kMasks = 5, kZmm = 6, kMoreZmm = 7 };
  if (identify(0)[0] < 7 || !has_bits(identify(1)[2], {kFma, kSavesState, kAvx, kF16c})) return {};
  const uint32_t extended = identify(7)[1], state = saved_state();
  const bool avx2 = has_bits(extended, {kBmi, kAvx2, kBmi2}) && has_bits(state, {kXmm, kYmm});
  return {avx2, avx2 && has_bits(extended, {kF, kDq, kCd, kBw, kVl}) &&
                    has_bits(state, {kMasks, kZmm, kMoreZmm})};
}

#else

X86Features x86_features() { return {}; }

#endif

}  // namespace roideploy::platform
