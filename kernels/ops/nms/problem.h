// One call of non-maximum suppression, and the arithmetic that its executors share.
#pragma once

#include <cstring>

#include "ops/nms/rotated_box.h"
#include "ops/nms/upright_box.h"

namespace roideploy::nms {

template <class Box>
struct Candidate : Box {
  int32_t group;
  int32_t next;  // the CPU executor chains the kept ones of a group

  ROIDEPLOY_HD bool suppresses(const Candidate& other, float threshold) const {
    return group == other.group && Box::overlaps(other, threshold);
  }
};

// Sorts from the greatest score down, and among equal scores from the first index on. Never 0.
using Key = uint64_t;

ROIDEPLOY_HD Key make_key(float score, int index) {
  score = score == 0 ? 0.0f : score;  // -0 equals 0
  uint32_t bits;
  memcpy(&bits, &score, sizeof bits);
  const bool negative = bits >> 31;
  const uint32_t ordered = negative ? ~bits : bits | 0x80000000u;  // rises with the score
  return Key(ordered) << 32 | ~uint32_t(index);
}

ROIDEPLOY_HD int index_of(Key key) { return int(~uint32_t(key)); }

ROIDEPLOY_HD float score_of(Key key) {
  const uint32_t ordered = uint32_t(key >> 32);
  const uint32_t bits = ordered >> 31 ? ordered & 0x7fffffffu : ~ordered;
  float score;
  memcpy(&score, &bits, sizeof score);
  return score;
}

ROIDEPLOY_HD int64_t power_of_two_from(int64_t count) {
  int64_t power = 1;
  while (power < count) power *= 2;
  return power;
}

template <class Box>
struct Problem {
  RoideployTensor boxes, scores, groups;
  int images, count, max_output;
  float threshold;
  bool clockwise;  // the sense of a rotated box's angle
  int32_t* output;
  char* workspace;

  // Each image has a key for each candidate, padded for a bitonic sort, and then the kept ones.
  ROIDEPLOY_HD static int64_t image_bytes(int64_t count, int64_t max_output) {
    return power_of_two_from(count) * int64_t(sizeof(Key)) +
           max_output * int64_t(sizeof(Candidate<Box>));
  }
  ROIDEPLOY_HD Key* keys(int image) const {
    return reinterpret_cast<Key*>(workspace + image * image_bytes(count, max_output));
  }
  ROIDEPLOY_HD Candidate<Box>* kept(int image) const {
    return reinterpret_cast<Candidate<Box>*>(keys(image) + power_of_two_from(count));
  }

  template <class T>
  ROIDEPLOY_HD static const T* at(const RoideployTensor& tensor, int image, int64_t index) {
    return static_cast<const T*>(tensor.data) + image * tensor.strides[0] +
           index * tensor.strides[1];
  }
  ROIDEPLOY_HD bool is_padding(int image, int64_t index) const { return group(image, index) < 0; }
  ROIDEPLOY_HD float score(int image, int64_t index) const {
    return *at<float>(scores, image, index);
  }
  ROIDEPLOY_HD int32_t group(int image, int64_t index) const {
    return *at<int32_t>(groups, image, index);
  }
  ROIDEPLOY_HD float coordinate(int image, int64_t index, int column) const {
    return at<float>(boxes, image, index)[column * boxes.strides[2]];
  }

  ROIDEPLOY_HD Candidate<Box> candidate(int image, int64_t index) const {
    float row[Box::kColumns];
    for (int n = 0; n < Box::kColumns; ++n) row[n] = coordinate(image, index, n);
    return {Box::from_row(row, clockwise), group(image, index), -1};
  }

  ROIDEPLOY_HD bool is_bad(int image, int64_t index) const {
    const float value = score(image, index);
    bool is_good = value == value;
    for (int n = 0; n < Box::kColumns; ++n) is_good &= is_finite(coordinate(image, index, n));
    return !is_good;
  }
};

}  // namespace roideploy::nms
