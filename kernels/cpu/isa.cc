#include "cpu/isa.h"

#include <cstdlib>
#include <cstring>

#include "core/error.h"

// cpu/simd is compiled once for each of these namespaces.
#define ROIDEPLOY_DECLARE_ISA(name)    \
  namespace name {                     \
  void forward(const Unit&, Slices&);  \
  void backward(const Unit&, Slices&); \
  }
#define ROIDEPLOY_ISA(name) \
  Isa { #name, name::forward, name::backward }

namespace roideploy::cpu {

#if defined(__x86_64__)
ROIDEPLOY_DECLARE_ISA(avx512)
ROIDEPLOY_DECLARE_ISA(avx2)
ROIDEPLOY_DECLARE_ISA(sse2)
#elif defined(__aarch64__)
ROIDEPLOY_DECLARE_ISA(neon)
#else
ROIDEPLOY_DECLARE_ISA(portable)
#endif

namespace {

std::vector<Isa> usable_isas() {
#if defined(__x86_64__)
  // Every CPU with AVX2 and FMA also has F16C.
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool has_avx512 = has_avx2 && __builtin_cpu_supports("avx512f") &&
                          __builtin_cpu_supports("avx512cd") &&
                          __builtin_cpu_supports("avx512vl") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  std::vector<Isa> usable;
  if (has_avx512) usable.push_back(ROIDEPLOY_ISA(avx512));
  if (has_avx2) usable.push_back(ROIDEPLOY_ISA(avx2));
  usable.push_back(ROIDEPLOY_ISA(sse2));
  return usable;
#elif defined(__aarch64__)
  return {ROIDEPLOY_ISA(neon)};
#else
  return {ROIDEPLOY_ISA(portable)};
#endif
}

Isa choose() {
  const char* wanted = std::getenv("ROIDEPLOY_CPU_ISA");
  for (const Isa& candidate : usable_isas()) {
    if (!wanted || !*wanted || std::strcmp(wanted, candidate.name) == 0) return candidate;
  }
  refuse("ROIDEPLOY_CPU_ISA is '", wanted, "', but this CPU runs: ", usable_isa_names());
}

}  // namespace

const Isa& isa() {
  static const Isa chosen = choose();
  return chosen;
}

const char* usable_isa_names() {
  static const std::string names = [] {
    std::string all;
    for (const Isa& usable : usable_isas()) all += join(all.empty() ? "" : " ", usable.name);
    return all;
  }();
  return names.c_str();
}

}  // namespace roideploy::cpu
