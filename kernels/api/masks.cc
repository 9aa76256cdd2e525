// The C API's functions for masks. Threads take one mask each.
#include <memory>

#include "api/guarded.h"
#include "cpu/parallel.h"
#include "ops/masks/executors.h"
#include "ops/masks/runs.h"

namespace roideploy {
namespace {

// Calls fn(index, placement) for each.
template <class Fn>
void for_each_mask(const RoideployMasks& all, const RoideployContext* context, const Fn& fn) {
  constexpr double kUsualCycles = 30e3;
  cpu::parallel(*context, all.count, kUsualCycles * double(all.count),
                [&](size_t index) { fn(index, masks::Placement(all, index)); });
}

const RoideployMasks& checked(const RoideployMasks* given, const RoideployContext* context) {
  if (required(context, "the context").device != ROIDEPLOY_CPU) refuse("runs only on the CPU");
  masks::check(required(given, "the description of the masks"));
  return *given;
}

struct Encoded {
  std::vector<int64_t> lengths;
  std::string text;
};

// The caller's array starts at the second entry. The first one's `text` points back to this.
struct EncodedMasks {
  std::vector<Encoded> masks;
  std::vector<RoideployRuns> entries;
};

}  // namespace
}  // namespace roideploy

using namespace roideploy;

RoideployStatus roideploy_paste_masks(const RoideployMasks* given, int32_t form, void* pixels,
                                      const RoideployContext* context, RoideployError* error) {
  return guarded("pasting masks", error, [&] {
    const RoideployMasks& all = checked(given, context);
    if (form < ROIDEPLOY_PROBABILITY || form > ROIDEPLOY_INSIDE) refuse("unknown form ", form);
    if (all.count > 0 && !pixels) refuse("the pixels are null");
    const size_t pixel_bytes = form == ROIDEPLOY_PROBABILITY ? sizeof(float) : 1;
    const size_t bytes = size_t(all.height) * size_t(all.width) * pixel_bytes;
    for_each_mask(all, context, [&](size_t index, const masks::Placement& mask) {
      if (mask.x.pixels > 0)
        masks::paste(mask, form, all.threshold, static_cast<char*>(pixels) + index * bytes,
                     all.width);
    });
  });
}

RoideployStatus roideploy_encode_masks(const RoideployMasks* given, const RoideployRuns** runs,
                                       const RoideployContext* context, RoideployError* error) {
  return guarded("encoding masks", error, [&] {
    required(runs, "the place for the runs") = nullptr;
    const RoideployMasks& all = checked(given, context);
    auto result = std::make_unique<EncodedMasks>();
    result->masks.resize(all.count);
    result->entries.resize(1 + all.count);
    for_each_mask(all, context, [&](size_t index, const masks::Placement& mask) {
      auto& [lengths, text] = result->masks[index];
      lengths = masks::trace(mask, all.threshold, all.height, all.width);
      text = masks::compressed(lengths);
      result->entries[1 + index] = {lengths.data(), lengths.size(), text.c_str()};
    });
    // The caller frees the array by its address alone, so the entry before it points to its owner.
    result->entries[0].text = reinterpret_cast<const char*>(result.get());
    *runs = result.release()->entries.data() + 1;
  });
}

void roideploy_free_runs(const RoideployRuns* runs) {
  const auto* const owner = runs ? reinterpret_cast<const EncodedMasks*>(runs[-1].text) : nullptr;
  delete owner;
}
