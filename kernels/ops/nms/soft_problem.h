// One call of soft NMS, and the arithmetic that its executors share.
#pragma once

#include "ops/nms/problem.h"

namespace roideploy::nms {

enum Decay { kLinear, kGaussian, kNaive };

struct SoftProblem {
  Problem<UprightBox> candidates;  // without an output or a workspace
  int decay;
  float sigma, min_score;
  int split_threshold;
  float* output;
  Key* workspace;  // a key for each candidate that is left, with its score so far

  ROIDEPLOY_HD Key* keys(int image) const { return workspace + int64_t(image) * candidates.count; }
  ROIDEPLOY_HD float* scores(int image) const { return output + int64_t(image) * candidates.count; }

  ROIDEPLOY_HD float weight(float iou) const {
    if (decay == kGaussian) return std::exp(-(iou * iou) / sigma);
    if (iou >= candidates.threshold) return decay == kLinear ? 1 - iou : 0;
    return 1;
  }

  // A candidate's key once another has been kept, or 0 if it is dropped. The image has `live` ones.
  ROIDEPLOY_HD Key decayed(int image, Key key, const Candidate<UprightBox>& kept, int live) const {
    const int index = index_of(key);
    float score = score_of(key);
    if (candidates.group(image, index) == kept.group) {
      score *= weight(kept.iou(candidates.candidate(image, index)));
    } else if (live >= split_threshold) {
      return key;
    }
    return score >= min_score ? make_key(score, index) : 0;
  }
};

}  // namespace roideploy::nms
