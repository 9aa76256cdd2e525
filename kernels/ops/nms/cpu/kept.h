// The boxes that the CPU's NMS has kept, chained by group so that a candidate meets few others.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "ops/nms/problem.h"

namespace roideploy::nms {

constexpr int kChains = 256;

template <class Box>
class Kept {
 public:
  Kept(const Problem<Box>& problem, int image) : kept_(problem.kept(image)) {
    std::fill_n(latest_, kChains, -1);
  }

  bool suppress(const Candidate<Box>& candidate, float threshold) const {
    int at = latest_[candidate.group % kChains];
    while (at >= 0 && !kept_[at].suppresses(candidate, threshold)) at = kept_[at].next;
    return at >= 0;
  }

  void add(Candidate<Box> candidate) {
    candidate.next = std::exchange(latest_[candidate.group % kChains], count_);
    kept_[count_++] = candidate;
  }

 private:
  Candidate<Box>* kept_;
  int32_t latest_[kChains];
  int32_t count_ = 0;
};

// Upright boxes are tested a block at a time, in a loop that the compiler turns into vectors.
template <>
class Kept<UprightBox> {
 public:
  Kept(const Problem<UprightBox>&, int) { std::fill_n(latest_, kChains, -1); }

  bool suppress(const Candidate<UprightBox>& candidate, float threshold) const {
    int at = latest_[candidate.group % kChains];
    while (at >= 0 && !blocks_[size_t(at)].suppress(candidate, threshold))
      at = blocks_[size_t(at)].next;
    return at >= 0;
  }

  void add(const Candidate<UprightBox>& box) {
    int32_t& at = latest_[box.group % kChains];
    if (at < 0 || blocks_[size_t(at)].count == Block::kSize) {
      blocks_.emplace_back().next = at;
      at = int32_t(blocks_.size() - 1);
    }
    Block& block = blocks_[size_t(at)];
    const int n = block.count++;
    block.x1[n] = box.x1, block.y1[n] = box.y1, block.x2[n] = box.x2, block.y2[n] = box.y2;
    block.groups[n] = box.group;
  }

 private:
  // Its unused places hold empty boxes, which overlap nothing.
  struct Block {
    static constexpr int kSize = 32;

    float x1[kSize] = {}, y1[kSize] = {}, x2[kSize] = {}, y2[kSize] = {};
    int32_t groups[kSize] = {};
    int32_t count = 0, next = -1;

    bool suppress(const Candidate<UprightBox> candidate, float threshold) const {
      int32_t any = 0;
      for (int n = 0; n < kSize; ++n) {
        const UprightBox box{x1[n], y1[n], x2[n], y2[n]};
        any |= (groups[n] == candidate.group) & box.overlaps(candidate, threshold);
      }
      return any;
    }
  };

  std::vector<Block> blocks_;
  int32_t latest_[kChains];
};

}  // namespace roideploy::nms
