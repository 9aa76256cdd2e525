// Puts candidates in order: into buckets at the start, and those that were kept back into one list.
//
// Both merge sorted lists. A key's place is the number of greater keys in all of them, which a team
// of lanes counts by bisection. No key waits for another, and the host need not know how many live.
#include "ops/nms/cuda/bitonic.h"

namespace roideploy::nms {
namespace {

constexpr int kTeam = 4;
constexpr int kTeams = kThreads / kTeam;

__device__ __forceinline__ int count_greater(const Key* keys, int count, Key key) {
  int low = 0;
  while (low < count) {
    const int middle = (low + count) / 2;
    if (keys[middle] > key) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

// The sum of term(n) for n below `count`. The whole warp calls this.
template <class Term>
__device__ __forceinline__ int team_sum(int count, Term term) {
  int sum = 0;
  for (int n = threadIdx.x % kTeam; n < count; n += kTeam) sum += term(n);
  for (int distance = 1; distance < kTeam; distance *= 2)
    sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  return sum;
}

template <class Box>
__global__ void __launch_bounds__(kThreads, kLightResidentBlocks)
    sort_runs(const __grid_constant__ Problem<Box> problem, const Layout layout) {
  __shared__ Key keys[kLongRun];
  __shared__ int live;
  for (int64_t job = blockIdx.x; job < int64_t(problem.images) * layout.runs; job += gridDim.x) {
    const int image = int(job / layout.runs), run = int(job % layout.runs);
    const int first = run * layout.run, end = lesser(first + layout.run, problem.count);
    if (threadIdx.x == 0) live = 0;
    __syncthreads();  // also, the last run has left `keys`
    for (int index = first + threadIdx.x; index < end; index += kThreads) {
      if (problem.is_padding(image, index) || problem.is_bad(image, index)) continue;
      const Key key = make_key(problem.score(image, index), index);
      keys[atomicAdd(&live, 1)] = bucketed(key, problem.group(image, index));
    }
    __syncthreads();
    const int count = live, padded = int(power_of_two_from(count));
    for (int n = count + threadIdx.x; n < padded; n += kThreads) keys[n] = 0;
    bitonic_sort(keys, padded);
    const Parts<Box> parts(problem, layout, image);
    for (int n = threadIdx.x; n < count; n += kThreads) parts.run_keys[first + n] = keys[n];
    if (threadIdx.x == 0) parts.run_counts[run] = count;
  }
}

// A job places some keys of one run. An image's last job finds where the buckets start.
template <class Box>
__global__ void __launch_bounds__(kThreads, kLightResidentBlocks)
    merge_runs(const __grid_constant__ Problem<Box> problem, const Layout layout,
               const int image_jobs) {
  static_assert(kTeams == kBuckets);
  const int team = threadIdx.x / kTeam;
  const bool leads = threadIdx.x % kTeam == 0;
  for (int64_t job = blockIdx.x; job < int64_t(problem.images) * image_jobs; job += gridDim.x) {
    const int image = int(job / image_jobs), first = int(job % image_jobs) * kTeams;
    const Parts<Box> parts(problem, layout, image);
    const auto place_of = [&](Key key, bool wanted) {
      return team_sum(wanted ? layout.runs : 0, [&](int run) {
        return count_greater(parts.run_keys + run * layout.run, parts.run_counts[run], key);
      });
    };
    if (first >= problem.count) {
      // A key is never as low as its bucket's bits alone, so this counts to the bucket's end.
      const int end = place_of(bucket_bits(team), true);
      if (leads) parts.starts[team + 1] = end;
      if (threadIdx.x == 0) parts.starts[0] = 0;
      continue;
    }
    const int left = parts.run_counts[first / layout.run] - first % layout.run;
    if (left <= 0) continue;
    const Key key = team < left ? parts.run_keys[first + team] : 0;
    const int place = place_of(key, team < left);
    if (!leads || team >= left) continue;
    const Candidate<Box> candidate = problem.candidate(image, bucketed_index(key));
    parts.keys[place] = key;
    parts.boxes[place] = AlignedBox<Box>{candidate};
    parts.groups[place] = candidate.group;
  }
}

// A job takes some places among the sorted keys, and the same places of the output.
template <class Box>
__global__ void __launch_bounds__(kThreads, kLightResidentBlocks)
    merge_kept(const __grid_constant__ Problem<Box> problem, const Layout layout,
               const int image_jobs) {
  const bool leads = threadIdx.x % kTeam == 0;
  for (int64_t job = blockIdx.x; job < int64_t(problem.images) * image_jobs; job += gridDim.x) {
    const int first = int(job % image_jobs) * kTeams, own = first + threadIdx.x / kTeam;
    const Parts<Box> parts(problem, layout, job / image_jobs);
    int32_t* const output = problem.output + job / image_jobs * problem.max_output;
    if (first < problem.max_output) {
      const int kept = team_sum(kBuckets, [&](int bucket) { return parts.kept_counts[bucket]; });
      if (leads && own >= kept && own < problem.max_output) output[own] = -1;
    }
    if (first >= parts.live()) continue;
    const Key key = own < parts.live() ? parts.keys[own] : 0;
    const bool is_kept =
        key != 0 && own - parts.starts[bucket_of(key)] < parts.kept_counts[bucket_of(key)];
    const int place = team_sum(is_kept ? kBuckets : 0, [&](int bucket) {
      const Key as_if_there = bucket_bits(bucket) | (key & kBelowBucket);
      return count_greater(parts.keys + parts.starts[bucket], parts.kept_counts[bucket],
                           as_if_there);
    });
    if (leads && is_kept && place < problem.max_output) output[place] = bucketed_index(key);
  }
}

}  // namespace

template <class Box>
void sort_into_buckets(const Problem<Box>& problem, const Layout& layout, void* stream) {
  const int64_t images = problem.images;
  launch(sort_runs<Box>, images * layout.runs, stream, problem, layout);
  const int image_jobs = divide_up(problem.count, kTeams) + 1;
  launch(merge_runs<Box>, images * image_jobs, stream, problem, layout, image_jobs);
}

template <class Box>
void merge_buckets(const Problem<Box>& problem, const Layout& layout, void* stream) {
  const int image_jobs = divide_up(greater(problem.count, problem.max_output), kTeams);
  launch(merge_kept<Box>, int64_t(problem.images) * image_jobs, stream, problem, layout,
         image_jobs);
}

template void sort_into_buckets(const Problem<UprightBox>&, const Layout&, void*);
template void sort_into_buckets(const Problem<RotatedBox>&, const Layout&, void*);
template void merge_buckets(const Problem<UprightBox>&, const Layout&, void*);
template void merge_buckets(const Problem<RotatedBox>&, const Layout&, void*);

}  // namespace roideploy::nms
