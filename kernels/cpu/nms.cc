// The CPU executor of PaddedNMS. A heap yields candidates only until the output is full.
#include "core/error.h"
#include "cpu/parallel.h"
#include "nms/problem.h"

namespace roideploy::cpu {
namespace {

using namespace nms;

constexpr int kChains = 256;

void suppress_image(const Problem& problem, int image) {
  Key* const keys = problem.keys(image);
  Key* end = keys;
  for (int index = 0; index < problem.count; ++index) {
    if (problem.is_padding(image, index)) continue;
    if (problem.is_bad(image, index)) {
      const Candidate c = problem.candidate(image, index);
      refuse("row ", index, " of image ", image, " has the box (", c.x1, ", ", c.y1, ", ", c.x2,
             ", ", c.y2, ") and the score ", problem.score(image, index),
             ", but coordinates must be finite and a score not NaN");
    }
    *end++ = make_key(problem.score(image, index), index);
  }
  std::make_heap(keys, end);

  Candidate* const kept = problem.kept(image);
  int32_t* const output = problem.output + int64_t(image) * problem.most;
  int32_t latest[kChains];
  std::fill_n(latest, kChains, -1);
  int found = 0;
  while (end != keys && found < problem.most) {
    std::pop_heap(keys, end--);
    Candidate candidate = problem.candidate(image, index_of(*end));
    int32_t& chain = latest[candidate.group % kChains];
    int rival = chain;
    while (rival >= 0 && !kept[rival].suppresses(candidate, problem.threshold))
      rival = kept[rival].next;
    if (rival >= 0) continue;
    candidate.next = chain;
    chain = found;
    kept[found] = candidate;
    output[found++] = index_of(*end);
  }
  std::fill(output + found, output + problem.most, -1);
}

}  // namespace

void suppress(const Problem& problem, const RoideployContext& context) {
  const double cycles = 100.0 * problem.images * problem.count;
  parallel(context, size_t(problem.images), cycles,
           [&](size_t image) { suppress_image(problem, int(image)); });
}

}  // namespace roideploy::cpu
