// The CPU executor of NMS. A heap yields candidates only until the output is full.
#include "core/error.h"
#include "cpu/parallel.h"
#include "ops/nms/cpu/kept.h"
#include "ops/nms/executors.h"

namespace roideploy::cpu {
namespace {

using namespace nms;

template <class Box>
void refuse_candidate(const Problem<Box>& problem, int image, int index) {
  std::string box;
  for (int n = 0; n < Box::kColumns; ++n)
    box += join(n ? ", " : "", problem.coordinate(image, index, n));
  refuse("row ", index, " of image ", image, " has the box (", box, ") and the score ",
         problem.score(image, index), ", but coordinates must be finite and a score not NaN");
}

template <class Box>
void suppress_image(const Problem<Box>& problem, int image, Interrupt& interrupt) {
  Key* const keys = problem.keys(image);
  Key* end = keys;
  for (int index = 0; index < problem.count; ++index) {
    if (problem.is_padding(image, index)) continue;
    if (problem.is_bad(image, index)) refuse_candidate(problem, image, index);
    *end++ = make_key(problem.score(image, index), index);
  }
  std::make_heap(keys, end);

  Kept<Box> kept(problem, image);
  int32_t* const output = problem.output + int64_t(image) * problem.max_output;
  int kept_count = 0;
  while (end != keys && kept_count < problem.max_output) {
    if ((end - keys) % 256 == 0) interrupt.poll();
    std::pop_heap(keys, end--);
    const Candidate<Box> candidate = problem.candidate(image, index_of(*end));
    if (kept.suppress(candidate, problem.threshold)) continue;
    kept.add(candidate);
    output[kept_count++] = index_of(*end);
  }
  std::fill(output + kept_count, output + problem.max_output, -1);
}

}  // namespace

template <class Box>
void suppress(const Problem<Box>& problem, const RoideployContext& context) {
  const double cycles = 100.0 * problem.images * problem.count;
  parallel(context, size_t(problem.images), cycles, [&](size_t image, Interrupt& interrupt) {
    suppress_image(problem, int(image), interrupt);
  });
}

template void suppress(const Problem<UprightBox>&, const RoideployContext&);
template void suppress(const Problem<RotatedBox>&, const RoideployContext&);

}  // namespace roideploy::cpu
