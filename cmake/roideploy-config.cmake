# find_package(roideploy) gives roideploy::roideploy, the C API, and roideploy::roideploy_ort, the
# library to register with ONNX Runtime. TensorRT's libraries follow that pattern, if they were built.
include("${CMAKE_CURRENT_LIST_DIR}/roideploy-targets.cmake")
