// Runs one node, on the session's threads or on its CUDA stream.
#include "ort.h"

namespace roideploy::ort {
namespace {

void parallel_for(void* context, size_t count, void (*task)(void*, size_t), void* data) {
  // The kernels notice for themselves if their tasks were not run.
  succeeded(api().KernelContext_ParallelFor(static_cast<OrtKernelContext*>(context), task, count, 0,
                                            data));
}

RoideployTensor view(const OrtValue* value) {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  expect(api().GetTensorTypeAndShape(value, &info));
  const Owned<OrtTensorTypeAndShapeInfo> owned(info, api().ReleaseTensorTypeAndShapeInfo);
  RoideployTensor tensor = describe(info);
  expect(api().GetTensorMutableData(const_cast<OrtValue*>(value), &tensor.data));
  return tensor;
}

// Gives `output` its data.
const OrtValue* allocate_output(OrtKernelContext* context, RoideployTensor& output) {
  OrtValue* value = nullptr;
  expect(api().KernelContext_GetOutput(context, 0, output.shape, size_t(output.rank), &value));
  output = view(value);
  return value;
}

// The first entry stays even if it is -1, so that no later node meets an empty batch.
void write_cut(OrtKernelContext* context, const std::vector<int32_t>& indices,
               RoideployTensor output) {
  size_t kept = indices.size();
  while (kept > 1 && indices[kept - 1] < 0) --kept;
  output.shape[0] = int64_t(kept);
  allocate_output(context, output);
  std::copy_n(indices.begin(), kept, static_cast<int32_t*>(output.data));
}

// Memory from the session's allocator for the device that holds `beside`.
class Workspace {
 public:
  Workspace(OrtKernelContext* context, int device, const OrtValue* beside, size_t bytes) {
    if (bytes == 0) return;
    const OrtMemoryInfo* place = nullptr;
    OrtAllocator* allocator = nullptr;
    expect(api().GetTensorMemoryInfo(beside, &place));
    expect(api().KernelContext_GetAllocator(context, place, &allocator));
    allocator_.reset(allocator);
    // A scratch buffer belongs to the stream, so no other stream gets it while the kernel still
    // runs. On the CPU provider of 1.18 and 1.20, asking for one crashes.
    expect(device == ROIDEPLOY_CUDA
               ? api().KernelContext_GetScratchBuffer(context, place, bytes, &data_)
               : api().AllocatorAlloc(allocator, bytes, &data_));
  }
  Workspace(const Workspace&) = delete;
  ~Workspace() {
    if (data_) succeeded(api().AllocatorFree(allocator_.get(), data_));
  }

  void* data() const { return data_; }

 private:
  Owned<OrtAllocator> allocator_{nullptr, api().ReleaseAllocator};
  void* data_ = nullptr;
};

}  // namespace

RoideployTensor describe(const OrtTensorTypeAndShapeInfo* info) {
  RoideployTensor tensor{};
  ONNXTensorElementDataType type{};
  size_t rank = 0;
  expect(api().GetTensorElementType(info, &type));
  expect(api().GetDimensionsCount(info, &rank));
  tensor.type = type;
  tensor.rank = int32_t(rank);
  expect(api().GetDimensions(info, tensor.shape, std::min<size_t>(rank, ROIDEPLOY_MAX_RANK)));
  roideploy_set_dense_strides(&tensor);
  return tensor;
}

Kernel::Kernel(const RoideployDescription& description, int device, const OrtKernelInfo* info)
    : op_(create(description, read_attributes(description, info))),
      device_(device),
      cuts_(device == ROIDEPLOY_CPU && description.may_be_cut) {
  size_t count = 0;
  expect(api().KernelInfo_GetInputCount(info, &count));
  const std::vector<RoideployTensor> unknown(count, {nullptr, ROIDEPLOY_UNKNOWN_TYPE, -1, {}, {}});
  RoideployTensor output;
  call(roideploy_infer, op_.get(), unknown.data(), count, &output);
}

void Kernel::compute(OrtKernelContext* context) const {
  const OrtApi& ort = api();
  size_t count = 0;
  expect(ort.KernelContext_GetInputCount(context, &count));
  RoideployTensor inputs[ROIDEPLOY_MAX_INPUTS];  // the constructor checked the count
  for (size_t i = 0; i < count; ++i) {
    const OrtValue* value = nullptr;
    expect(ort.KernelContext_GetInput(context, i, &value));
    if (value) {
      inputs[i] = view(value);
    } else {
      count = i;  // an optional input with an empty name
    }
  }

  RoideployTensor output;
  call(roideploy_infer, op_.get(), inputs, count, &output);
  const OrtValue* beside = nullptr;
  std::vector<int32_t> uncut;
  if (cuts_) {
    uncut.resize(size_t(output.shape[0]));
    output.data = uncut.data();
    expect(ort.KernelContext_GetInput(context, 0, &beside));
  } else {
    beside = allocate_output(context, output);
  }

  RoideployContext host{};
  host.device = device_;
  host.parallel_for = parallel_for;
  host.pool = context;
  if (device_ == ROIDEPLOY_CUDA)
    expect(ort.KernelContext_GetGPUComputeStream(context, &host.stream));
  call(device_ == ROIDEPLOY_CUDA ? roideploy_preferred_workspace : roideploy_workspace, op_.get(),
       inputs, count, &host.workspace_bytes);
  const Workspace workspace(context, device_, beside, host.workspace_bytes);
  host.workspace = workspace.data();
  call(roideploy_forward, op_.get(), inputs, count, &output, &host);
  if (cuts_) write_cut(context, uncut, output);
}

}  // namespace roideploy::ort
