roideploy_headers(onnxruntime onnxruntime_c_api.h ROIDEPLOY_ONNXRUNTIME_ROOT
  include include/onnxruntime include/onnxruntime/core/session onnxruntime/core/session)

roideploy_library(roideploy_ort EXPORTS RegisterCustomOps roideploy_set_interrupt_check
  SOURCES attributes.cc custom_op.cc kernel.cc shape_inference.cc
  LINK roideploy_kernels onnxruntime_headers)
install(TARGETS roideploy_ort EXPORT roideploy)
