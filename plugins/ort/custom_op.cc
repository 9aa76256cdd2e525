// Registers every operator of the list with ONNX Runtime, for each provider and element type.
#include <atomic>
#include <deque>

#include "ort.h"

namespace roideploy::ort {
namespace {

std::atomic<const OrtApi*> loaded_api{nullptr};

struct CustomOp : OrtCustomOp {
  const RoideployDescription& description;
  int device, element, sample;

  static const CustomOp& of(const OrtCustomOp* op) { return *static_cast<const CustomOp*>(op); }

  CustomOp(const RoideployDescription& described, int on_device, int element_type, int sample_type)
      : OrtCustomOp{},
        description(described),
        device(on_device),
        element(element_type),
        sample(sample_type) {
    using Op = const OrtCustomOp*;
    version = kApiVersion;
    GetName = [](Op op) { return of(op).description.name; };
    GetExecutionProviderType = [](Op op) {
      return of(op).device == ROIDEPLOY_CUDA ? "CUDAExecutionProvider" : "CPUExecutionProvider";
    };
    GetStartVersion = [](Op) { return 1; };
    GetEndVersion = [](Op) { return INT32_MAX; };

    GetInputTypeCount = [](Op op) { return of(op).description.input_count; };
    GetInputType = [](Op op, size_t index) {
      return ONNXTensorElementDataType(
          role_type(input_role(of(op).description, index), of(op).element, of(op).sample));
    };
    GetInputCharacteristic = [](Op op, size_t index) {
      const int arity = of(op).description.inputs[index].arity;
      if (arity == ROIDEPLOY_VARIADIC) return INPUT_OUTPUT_VARIADIC;
      return arity == ROIDEPLOY_OPTIONAL ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
    };
    GetInputMemoryType = [](Op, size_t) { return OrtMemTypeDefault; };
    GetVariadicInputMinArity = GetVariadicOutputMinArity = [](Op) { return 1; };
    GetVariadicInputHomogeneity = GetVariadicOutputHomogeneity = [](Op) { return 1; };

    GetOutputTypeCount = [](Op) { return size_t(1); };
    GetOutputType = [](Op op, size_t) {
      return ONNXTensorElementDataType(role_type(of(op).description.output_role, of(op).element));
    };
    GetOutputCharacteristic = [](Op, size_t) { return INPUT_OUTPUT_REQUIRED; };

    InferOutputShapeFn = [](Op op, OrtShapeInferContext* context) -> OrtStatus* {
      succeeded(guarded([&] { infer_shape(of(op).description, context); }));
      return nullptr;
    };
    CreateKernelV2 = [](Op op, const OrtApi*, const OrtKernelInfo* info, void** kernel) {
      return guarded([&] { *kernel = new Kernel(of(op).description, of(op).device, info); });
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      return guarded([&] { static_cast<const Kernel*>(kernel)->compute(context); });
    };
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  }
};

// Sessions point into the domain until the process ends, so it is never released.
OrtCustomOpDomain* make_domain() {
  RoideployInfo info;
  call(roideploy_info, &info);
  OrtCustomOpDomain* domain = nullptr;
  expect(api().CreateCustomOpDomain(kDomain, &domain));
  static auto& ops = *new std::deque<CustomOp>;
  for (size_t i = 0; const RoideployDescription* description = roideploy_describe(i); ++i) {
    for (const int device : {ROIDEPLOY_CPU, ROIDEPLOY_CUDA}) {
      // In a build without CUDA, the nodes of a CUDA session fall back to the CPU.
      if (device == ROIDEPLOY_CUDA && !(*info.cuda_architectures && runs_on_cuda(*description)))
        continue;
      for (const int element : {ROIDEPLOY_FLOAT32, ROIDEPLOY_FLOAT16, ROIDEPLOY_BFLOAT16}) {
        if (element != ROIDEPLOY_FLOAT32 && !has_input(*description, ROIDEPLOY_ROLE_FEATURES))
          continue;
        for (const int sample : {ROIDEPLOY_FLOAT32, ROIDEPLOY_UINT8, ROIDEPLOY_UINT16}) {
          if (sample != ROIDEPLOY_FLOAT32 && !has_input(*description, ROIDEPLOY_ROLE_PIXELS))
            continue;
          expect(api().CustomOpDomain_Add(
              domain, &ops.emplace_back(*description, device, element, sample)));
        }
      }
    }
  }
  return domain;
}

}  // namespace

const OrtApi& api() { return *loaded_api.load(); }

void expect(OrtStatus* status) {
  if (!status) return;
  const Owned<OrtStatus> owned(status, api().ReleaseStatus);
  throw Failure(api().GetErrorMessage(status), ROIDEPLOY_FAILED);
}

bool succeeded(OrtStatus* status) {
  if (status) api().ReleaseStatus(status);
  return !status;
}

}  // namespace roideploy::ort

extern "C" ROIDEPLOY_API OrtStatus* ORT_API_CALL RegisterCustomOps(OrtSessionOptions* options,
                                                                   const OrtApiBase* base) {
  using namespace roideploy::ort;
  const OrtApi* const given = base->GetApi(kApiVersion);
  if (!given)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "roideploy needs ONNX Runtime 1.18 or later");
  loaded_api = given;
  return guarded([&] {
    static OrtCustomOpDomain* const domain = make_domain();
    expect(api().AddCustomOpDomain(options, domain));
  });
}
