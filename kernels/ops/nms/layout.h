// The workspace in which the whole of a CUDA device suppresses.
//
// Groups never suppress each other, so they are dealt into buckets, which are settled side by side.
// A bit matrix says which of a bucket's best candidates overlap. It covers only as many as are
// likely to be needed, which keeps it small.
#pragma once

#include "ops/nms/problem.h"

namespace roideploy::nms {

constexpr int kBuckets = 64;
constexpr int kIndexBits = 26;  // what a key has left beside a bucket and a score
constexpr int kBatch = 256;     // candidates that a block settles at a time
constexpr int kMostCovered = 4096;
constexpr int kShortRun = 256, kLongRun = 4096;  // candidates that a block sorts

template <class Box>
struct alignas(16) AlignedBox : Box {};

struct Layout {
  int run, runs;
  int covered;  // of each bucket's candidates, by the matrix; a multiple of kBatch
  // Where each part starts, in the bytes of one image. The boxes start at 0.
  int64_t run_keys, keys, groups, run_counts, starts, kept_counts, matrix, image_bytes;

  // An index must fit a key, and the number of a job 32 bits.
  static bool serves(int64_t images, int64_t count) {
    return count > 0 && count <= int64_t(1) << kIndexBits &&
           images * (count + kBatch) < int64_t(1) << 31;
  }

  Layout(int64_t count, int64_t max_output, int64_t box_bytes) {
    // Each candidate is looked up in every run, so many candidates get long runs.
    run = count <= 32 * kShortRun ? kShortRun : kLongRun;
    runs = int(divide_up<int64_t>(count, run));
    const int64_t wanted =
        divide_up<int64_t>(lesser<int64_t>(lesser(count, 4 * max_output), kMostCovered), kBatch) *
        kBatch;
    const int64_t most_bytes = greater<int64_t>(8 << 20, count * kBatch / 8);
    const int64_t matrix_bytes = lesser(count * wanted / 8, most_bytes);
    covered = int(matrix_bytes * 8 / count / kBatch * kBatch);

    image_bytes = count * box_bytes;
    const auto take = [&](int64_t bytes) {
      const int64_t start = image_bytes;
      image_bytes += divide_up<int64_t>(bytes, 16) * 16;
      return start;
    };
    run_keys = take(count * int64_t(sizeof(Key)));
    keys = take(count * int64_t(sizeof(Key)));
    groups = take(count * 4);
    run_counts = take(divide_up<int64_t>(count, kShortRun) * 4);
    starts = take((kBuckets + 1) * 4);
    kept_counts = take(kBuckets * 4);
    matrix = take(matrix_bytes);
  }
};

}  // namespace roideploy::nms
