#include "cpu/isa.h"

#include <hwy/targets.h>

#include <cstdlib>
#include <cstring>
#include <vector>

#include "core/error.h"
#include "platform/platform.h"

namespace roideploy::cpu {
namespace {

struct Isa {
  const char* name;
  int64_t target;  // Highway's
};

std::vector<Isa> usable_isas() {
  // MSVC compiles nothing for AVX-512.
  const platform::X86Features features = platform::x86_features();
  std::vector<Isa> usable;
  if (features.avx512 && HWY_TARGETS & HWY_AVX3) usable.push_back({"avx512", HWY_AVX3});
  if (features.avx2 && HWY_TARGETS & HWY_AVX2) usable.push_back({"avx2", HWY_AVX2});
  const char* const baseline = HWY_STATIC_TARGET == HWY_SSE2               ? "sse2"
                               : HWY_STATIC_TARGET == HWY_NEON_WITHOUT_AES ? "neon"
                                                                           : "portable";
  usable.push_back({baseline, HWY_STATIC_TARGET});
  return usable;
}

Isa choose() {
  const char* wanted = std::getenv("ROIDEPLOY_CPU_ISA");
  for (const Isa& candidate : usable_isas()) {
    if (!wanted || !*wanted || std::strcmp(wanted, candidate.name) == 0) return candidate;
  }
  refuse("ROIDEPLOY_CPU_ISA is '", wanted, "', but this CPU runs: ", usable_isa_names());
}

const Isa& chosen_isa() {
  static const Isa chosen = choose();
  return chosen;
}

}  // namespace

const char* isa_name() { return chosen_isa().name; }

const char* usable_isa_names() {
  static const std::string names = [] {
    std::string all;
    for (const Isa& usable : usable_isas()) all += join(all.empty() ? "" : " ", usable.name);
    return all;
  }();
  return names.c_str();
}

}  // namespace roideploy::cpu

// All that HWY_DYNAMIC_DISPATCH needs of Highway's compiled library, which is not linked so that
// each of ours works alone. Offering only the chosen target is what makes the override hold.
namespace hwy {

int64_t SupportedTargets() { return roideploy::cpu::chosen_isa().target; }

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}

}  // namespace hwy
