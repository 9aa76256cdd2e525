#include "api/operator_list.h"

#include "ops/attention/deformable_attention.h"
#include "ops/deform/deform_im2col.h"
#include "ops/images/prepare_images.h"
#include "ops/keypoints/find_keypoints.h"
#include "ops/nms/padded_nms.h"
#include "ops/nms/soft_nms.h"
#include "ops/pooling/operator.h"
#include "ops/pooling/quantized.h"
#include "ops/rows/live_rows.h"

namespace roideploy {
namespace {

// `Op` names the operator and its inputs, and `Implementation` runs it.
template <class Op, class Implementation = Op>
Registration registration() {
  Attributes attributes;
  Implementation().attributes(attributes);
  Registration result{};
  result.parameters = attributes.parameters();
  // A pointer to a member has the type of the class that last declared it.
  constexpr bool kHasBackward =
      !std::is_same_v<decltype(&Implementation::backward), decltype(&Operator::backward)> &&
      Op::kOutputRole != ROIDEPLOY_ROLE_QUANTIZED;
  // Moving the result leaves its parameters where they are.
  result.description = {Op::kName,
                        Op::kInputs,
                        std::size(Op::kInputs),
                        result.parameters.data(),
                        result.parameters.size(),
                        Op::kOutputRole,
                        kHasBackward,
                        Implementation::kMayBeCut,
                        Implementation::kTakesMaps,
                        Implementation::kHasCoordinateGradients};
  result.make = []() -> std::unique_ptr<Operator> { return std::make_unique<Implementation>(); };
  return result;
}

template <class Op>
Registration pooling() {
  return registration<Op, PoolingOperator<Op>>();
}

}  // namespace

const std::vector<Registration>& operator_list() {
  static const std::vector<Registration> list = [] {
    std::vector<Registration> all;
    all.push_back(pooling<RoIAlign>());
    all.push_back(pooling<MultiScaleRoIAlign>());
    all.push_back(pooling<RoIAlignRotated>());
    all.push_back(pooling<RoIPool>());
    all.push_back(pooling<PSRoIAlign>());
    all.push_back(pooling<PSRoIPool>());
    all.push_back(pooling<DeformPSRoIPool>());
    all.push_back(pooling<CropAndResize>());
    all.push_back(registration<PaddedNMS>());
    all.push_back(registration<DeformIm2Col>());
    all.push_back(registration<PaddedNMSRotated>());
    all.push_back(pooling<MultiScaleRoIAlignRotated>());
    all.push_back(registration<LiveRows>());
    all.push_back(registration<PrepareImages>());
    all.push_back(registration<FindKeypoints>());
    all.push_back(registration<MultiScaleDeformableAttention>());
    all.push_back(pooling<RoIPoolUnrounded>());
    all.push_back(pooling<DeformRoIPool>());
    all.push_back(registration<SoftNMS>());
    all.push_back(registration<QuantizedMultiScaleRoIAlign>());
    return all;
  }();
  return list;
}

}  // namespace roideploy
