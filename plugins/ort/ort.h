// What the parts of the ONNX Runtime adapter share.
#pragma once

#include <onnxruntime_c_api.h>

#include "../common/operator.h"

namespace roideploy::ort {

using namespace plugin;

// Asking for this version, whatever the headers' own, lets one library serve 1.18 and all later
// ones.
constexpr uint32_t kApiVersion = 18;

const OrtApi& api();

// Throws if `status` is an error.
void expect(OrtStatus* status);
// Releases `status`, and says whether it was a success.
bool succeeded(OrtStatus* status);

template <class Fn>
OrtStatus* guarded(const Fn& fn) noexcept {
  try {
    fn();
    return nullptr;
  } catch (const Failure& fault) {
    return api().CreateStatus(fault.status == ROIDEPLOY_INVALID ? ORT_INVALID_ARGUMENT : ORT_FAIL,
                              fault.what());
  } catch (const std::bad_alloc&) {
    return api().CreateStatus(ORT_FAIL, "roideploy: out of memory");
  } catch (const std::exception& fault) {
    return api().CreateStatus(ORT_FAIL, fault.what());
  }
}

// An object of ONNX Runtime's, with the function that releases it.
template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// The type and shape of a tensor, with dense strides and no data.
RoideployTensor describe(const OrtTensorTypeAndShapeInfo* info);

// The attributes that a node has, each of whatever kind the node gave it.
std::vector<Attribute> read_attributes(const RoideployDescription& description,
                                       const OrtKernelInfo* info);
std::vector<Attribute> read_attributes(const RoideployDescription& description,
                                       const OrtShapeInferContext* context);

void infer_shape(const RoideployDescription& description, OrtShapeInferContext* context);

class Kernel {
 public:
  Kernel(const RoideployDescription& description, int device, const OrtKernelInfo* info);
  void compute(OrtKernelContext* context) const;

 private:
  Operator op_;
  int device_;
  // It cuts the -1s off the output's end. On CUDA, the host would have to wait for their number.
  bool cuts_;
};

}  // namespace roideploy::ort
