// The CPU executors of NMS and of soft NMS.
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

// Writes a key for each candidate that is no padding, and returns their end.
template <class Box>
Key* list_keys(const Problem<Box>& problem, int image, Key* end) {
  for (int index = 0; index < problem.count; ++index) {
    if (problem.is_padding(image, index)) continue;
    if (problem.is_bad(image, index)) refuse_candidate(problem, image, index);
    *end++ = make_key(problem.score(image, index), index);
  }
  return end;
}

// A heap yields candidates only until the output is full.
template <class Box>
void suppress_image(const Problem<Box>& problem, int image, Interrupt& interrupt) {
  Key* const keys = problem.keys(image);
  Key* end = list_keys(problem, image, keys);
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

void soften_image(const SoftProblem& problem, int image, Interrupt& interrupt) {
  const Problem<UprightBox>& candidates = problem.candidates;
  Key* const keys = problem.keys(image);
  Key* end = list_keys(candidates, image, keys);
  const int live = int(end - keys);
  float* const scores = problem.scores(image);
  std::fill_n(scores, candidates.count, -INFINITY);
  for (int count = 0; count < candidates.max_output && end != keys; ++count) {
    interrupt.poll();
    Key* const best = std::max_element(keys, end);
    scores[index_of(*best)] = score_of(*best);
    const Candidate<UprightBox> kept = candidates.candidate(image, index_of(*best));
    *best = *--end;
    for (Key* key = keys; key != end; ++key) *key = problem.decayed(image, *key, kept, live);
    end = std::remove(keys, end, Key(0));
  }
}

}  // namespace

void soften(const SoftProblem& problem, const RoideployContext& context) {
  const size_t images = size_t(problem.candidates.images);
  const double cycles = 300.0 * double(images) * problem.candidates.count;
  parallel(context, images, cycles, [&](size_t image, Interrupt& interrupt) {
    soften_image(problem, int(image), interrupt);
  });
}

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
