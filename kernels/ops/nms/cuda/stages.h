// The stages of NMS on CUDA, and what they hand to each other. A bad candidate is padding.
#pragma once

#include "cuda/launch.h"
#include "ops/nms/layout.h"

namespace roideploy::nms {

using namespace cuda;

// A key that sorts by bucket first. From the greatest down, bucket 0 comes first.
constexpr int kBucketShift = 32 + kIndexBits;
constexpr Key kIndexMask = (Key(1) << kIndexBits) - 1;
constexpr Key kBelowBucket = (Key(1) << kBucketShift) - 1;

ROIDEPLOY_HD Key bucket_bits(int bucket) { return Key(kBuckets - 1 - bucket) << kBucketShift; }
ROIDEPLOY_HD int bucket_of(Key key) { return kBuckets - 1 - int(key >> kBucketShift); }
ROIDEPLOY_HD int bucketed_index(Key key) { return int(~key & kIndexMask); }

ROIDEPLOY_HD Key bucketed(Key key, int group) {
  return bucket_bits(group % kBuckets) | key >> 32 << kIndexBits | (key & kIndexMask);
}

// One image's part of the workspace.
template <class Box>
struct Parts {
  Key* run_keys;  // each run's live candidates, sorted
  int* run_counts;
  // All live candidates, sorted. In the end, each bucket starts with those that it keeps.
  Key* keys;
  AlignedBox<Box>* boxes;
  int* groups;
  int* starts;  // of each bucket, and then the end of the last
  int* kept_counts;
  // Bit b of matrix[w * count + p] says that candidate 32 w + b of p's bucket would suppress p.
  unsigned* matrix;

  __device__ Parts(const Problem<Box>& problem, const Layout& layout, int64_t image) {
    char* const base = problem.workspace + image * layout.image_bytes;
    run_keys = reinterpret_cast<Key*>(base + layout.run_keys);
    run_counts = reinterpret_cast<int*>(base + layout.run_counts);
    keys = reinterpret_cast<Key*>(base + layout.keys);
    boxes = reinterpret_cast<AlignedBox<Box>*>(base);
    groups = reinterpret_cast<int*>(base + layout.groups);
    starts = reinterpret_cast<int*>(base + layout.starts);
    kept_counts = reinterpret_cast<int*>(base + layout.kept_counts);
    matrix = reinterpret_cast<unsigned*>(base + layout.matrix);
  }

  __device__ int live() const { return starts[kBuckets]; }
};

template <class Box>
void sort_into_buckets(const Problem<Box>& problem, const Layout& layout, void* stream);
template <class Box>
void settle_buckets(const Problem<Box>& problem, const Layout& layout, void* stream);
template <class Box>
void merge_buckets(const Problem<Box>& problem, const Layout& layout, void* stream);

// All of it, slowly, for a caller who gives only the least workspace.
template <class Box>
void suppress_in_one_block(const Problem<Box>& problem, void* stream);

}  // namespace roideploy::nms
