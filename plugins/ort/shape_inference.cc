// Tells ONNX Runtime the output's type and shape while it loads a graph.
#include <atomic>
#include <numeric>

#include "ort.h"

namespace roideploy::ort {

void infer_shape(const RoideployDescription& description, OrtShapeInferContext* context) {
  const OrtApi& ort = api();
  size_t count = 0;
  expect(ort.ShapeInferContext_GetInputCount(context, &count));
  std::vector<RoideployTensor> inputs;
  std::vector<std::vector<const char*>> symbols(count);
  int element = ROIDEPLOY_FLOAT32;
  for (size_t i = 0; i < count; ++i) {
    OrtTensorTypeAndShapeInfo* info = nullptr;  // the context owns it
    expect(ort.ShapeInferContext_GetInputTypeShape(context, i, &info));
    inputs.push_back(describe(info));
    symbols[i].resize(size_t(inputs[i].rank), "");
    expect(ort.GetSymbolicDimensions(info, symbols[i].data(), symbols[i].size()));
    if (input_role(description, i) == ROIDEPLOY_ROLE_FEATURES) element = inputs[i].type;
  }

  // An error from here is ignored, so bad attributes and inputs are left for the kernel to report.
  RoideployShape rule{};
  roideploy_output_shape(create(description, read_attributes(description, context)).get(), &rule);
  int64_t shape[ROIDEPLOY_MAX_RANK];
  const char* names[ROIDEPLOY_MAX_RANK];
  for (int i = 0; i < rule.rank; ++i) {
    const RoideployAxis& axis = rule.axes[i];
    shape[i] = axis.input < 0 ? axis.value : -1;
    names[i] = "";
    if (axis.input < 0 || size_t(axis.input) >= count) continue;
    const RoideployTensor& input = inputs[size_t(axis.input)];
    if (axis.axis + axis.count > input.rank) continue;
    const int64_t *const first = input.shape + axis.axis, *const end = first + axis.count;
    if (std::all_of(first, end,
                    [](int64_t length) { return length >= 0 && length <= INT32_MAX; })) {
      shape[i] = std::accumulate(first, end, int64_t{1}, std::multiplies()) / axis.value;
    } else if (axis.value == 1 && axis.count == 1) {
      names[i] = symbols[size_t(axis.input)][size_t(axis.axis)];
    }
  }

  // The provider is not chosen yet. Lengths of one name would share buffers, so this gets its own.
  if (description.may_be_cut) {
    shape[0] = -1;
    names[0] = "";
  }

  // ONNX Runtime would take a free axis with no name for one whose length is -1.
  static std::atomic<uint64_t> unnamed{0};
  std::string invented[ROIDEPLOY_MAX_RANK];
  for (int i = 0; i < rule.rank; ++i) {
    if (shape[i] >= 0 || *names[i]) continue;
    names[i] = (invented[i] = "roideploy_" + std::to_string(unnamed++)).c_str();
  }

  OrtTensorTypeAndShapeInfo* made = nullptr;
  expect(ort.CreateTensorTypeAndShapeInfo(&made));
  const Owned<OrtTensorTypeAndShapeInfo> output(made, ort.ReleaseTensorTypeAndShapeInfo);
  expect(ort.SetTensorElementType(
      made, ONNXTensorElementDataType(role_type(description.output_role, element))));
  expect(ort.SetDimensions(made, shape, size_t(rule.rank)));
  expect(ort.SetSymbolicDimensions(made, names, size_t(rule.rank)));
  expect(ort.ShapeInferContext_SetOutputTypeShape(context, 0, made));
}

}  // namespace roideploy::ort
