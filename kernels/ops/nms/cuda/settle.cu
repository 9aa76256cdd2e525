// Decides which of each bucket's sorted candidates are kept.
#include "ops/nms/cuda/stages.h"

namespace roideploy::nms {
namespace {

static_assert(kBatch == kThreads, "a thread takes a candidate");
constexpr int kBatchWords = kBatch / kWarp;
constexpr int kMostWords = kMostCovered / kWarp;

// A bit for each of the `count` candidates from `first` on that would suppress this one.
template <int kUnrolled = 4, class Box>
__device__ __forceinline__ unsigned suppressors(const Parts<Box>& parts, int first, int count,
                                                const AlignedBox<Box>& box, int group,
                                                float threshold) {
  const AlignedBox<Box>* const others = parts.boxes + first;
  const auto suspects_among = [&](int length) {
    unsigned suspects = 0;
#pragma unroll kUnrolled
    for (int n = 0; n < length; ++n) {
      const AlignedBox<Box> other = others[n];
      if (box.may_overlap(other, threshold)) suspects |= 1u << n;
    }
    return suspects;
  };
  // A quick test with no branch leaves few for the exact one.
  unsigned left = count >= kWarp ? suspects_among(kWarp) : suspects_among(count), bits = 0;
  for (; left; left &= left - 1) {
    const int n = __ffs(left) - 1;
    const AlignedBox<Box> other = others[n];
    const bool is_rival = parts.groups[first + n] == group;
    bits |= unsigned(is_rival & other.overlaps(box, threshold)) << n;
  }
  return bits;
}

// A job is one word of the matrix for a batch of candidates.
template <class Box>
__global__ void __launch_bounds__(kThreads, kLightResidentBlocks)
    fill_matrix(const __grid_constant__ Problem<Box> problem, const Layout layout,
                const unsigned batches) {
  const unsigned words = layout.covered / kWarp;
  for (unsigned job = blockIdx.x; job < problem.images * batches * words; job += gridDim.x) {
    const unsigned batch = job / words, image = batch / batches;
    const int word = job - batch * words, own = (batch - image * batches) * kBatch + threadIdx.x;
    const Parts<Box> parts(problem, layout, image);
    if (own < word * kWarp || own >= parts.live()) continue;
    const int start = parts.starts[bucket_of(parts.keys[own])], first = start + word * kWarp;
    if (own < first || own - start >= layout.covered) continue;
    const AlignedBox<Box> box = parts.boxes[own];
    parts.matrix[int64_t(word) * problem.count + own] = suppressors<kWarp>(
        parts, first, lesser(own - first, kWarp), box, parts.groups[own], problem.threshold);
  }
}

// Which lanes are kept, if each that is free yields only to the kept ones among its `rivals`.
// Those are earlier lanes, so each round settles at least one more.
__device__ __forceinline__ unsigned settle_warp(bool is_free, unsigned rivals) {
  unsigned kept = __ballot_sync(kWholeWarp, is_free);
  for (;;) {
    const unsigned next = __ballot_sync(kWholeWarp, is_free && !(rivals & kept));
    if (next == kept) return kept;
    kept = next;
  }
}

// A block takes a bucket, a batch at a time, until it has kept enough. Past the matrix, it tests
// overlaps itself. It moves what it keeps to the front of the bucket.
template <class Box>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    walk_buckets(const __grid_constant__ Problem<Box> problem, const Layout layout) {
  // A bit for each kept candidate that the matrix covers, and then for the latest batch past it.
  __shared__ unsigned kept_bits[kMostWords + kBatchWords];
  const int warp = threadIdx.x / kWarp, lane = threadIdx.x % kWarp;
  for (int64_t job = blockIdx.x; job < int64_t(problem.images) * kBuckets; job += gridDim.x) {
    const Parts<Box> parts(problem, layout, job / kBuckets);
    const int bucket = int(job % kBuckets), start = parts.starts[bucket],
              end = parts.starts[bucket + 1];
    int kept_count = 0;
    for (int first = start; first < end && kept_count < problem.max_output; first += kBatch) {
      const int own = lesser(first + int(threadIdx.x), end - 1);
      const Key key = parts.keys[own];
      const AlignedBox<Box> box = parts.boxes[own];
      const int group = parts.groups[own];
      const bool is_covered = first - start < layout.covered;
      const int earlier_words = is_covered ? (first - start) / kWarp : kMostWords;

      bool is_free = first + int(threadIdx.x) < end;
      unsigned rivals[kBatchWords] = {};
      if (is_free && is_covered) {
        const unsigned* const row = parts.matrix + own;
        for (int w = 0; w < kBatchWords; ++w) {
          if (w <= warp) rivals[w] = row[int64_t(earlier_words + w) * problem.count];
        }
        unsigned hits = 0;
        for (int done = 0; done < earlier_words; done += kBatchWords) {
          unsigned words[kBatchWords];
          for (int w = 0; w < kBatchWords; ++w) words[w] = row[int64_t(done + w) * problem.count];
          for (int w = 0; w < kBatchWords; ++w) hits |= words[w] & kept_bits[done + w];
        }
        is_free = !hits;
      } else if (is_free) {
        for (int done = 0; is_free && done < kept_count; done += kWarp)
          is_free = !suppressors(parts, start + done, lesser(kept_count - done, kWarp), box, group,
                                 problem.threshold);
#pragma unroll
        for (int w = 0; w < kBatchWords; ++w) {
          const int from = first + w * kWarp;
          if (is_free)
            rivals[w] =
                suppressors(parts, from, lesser(own - from, kWarp), box, group, problem.threshold);
        }
      }

      // The warps take turns.
      unsigned* const batch_bits = kept_bits + earlier_words;
      int place = 0;
#pragma unroll
      for (int w = 0; w < kBatchWords; ++w) {
        if (w == warp) {
          const unsigned kept = settle_warp(is_free, rivals[w]);
          if (lane == 0) batch_bits[w] = kept;
          place = kept_count + __popc(kept & ((1u << lane) - 1));
        }
        __syncthreads();
        is_free = is_free && !(rivals[w] & batch_bits[w]);
        kept_count += __popc(batch_bits[w]);
      }
      if (is_free) {
        parts.keys[start + place] = key;
        parts.boxes[start + place] = box;
        parts.groups[start + place] = group;
      }
      __syncthreads();
    }
    if (threadIdx.x == 0) parts.kept_counts[bucket] = lesser(kept_count, problem.max_output);
  }
}

}  // namespace

template <class Box>
void settle_buckets(const Problem<Box>& problem, const Layout& layout, void* stream) {
  const int64_t images = problem.images;
  const unsigned batches = divide_up(problem.count, kBatch);
  launch(fill_matrix<Box>, images * batches * (layout.covered / kWarp), stream, problem, layout,
         batches);
  launch(walk_buckets<Box>, images * kBuckets, stream, problem, layout);
}

template void settle_buckets(const Problem<UprightBox>&, const Layout&, void*);
template void settle_buckets(const Problem<RotatedBox>&, const Layout&, void*);

}  // namespace roideploy::nms
