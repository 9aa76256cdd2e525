#include "core/tensor.h"

#include <algorithm>

#include "core/error.h"

namespace roideploy {

size_t element_bytes(int type) {
  if (type == ROIDEPLOY_UINT8) return 1;
  if (type == ROIDEPLOY_UINT16 || type == ROIDEPLOY_FLOAT16 || type == ROIDEPLOY_BFLOAT16) return 2;
  return type == ROIDEPLOY_FLOAT64 ? 8 : 4;
}

bool is_empty(const Tensor& tensor) {
  return std::count(tensor.shape, tensor.shape + tensor.rank, 0) > 0;
}

bool is_dense(const Tensor& tensor) {
  if (is_empty(tensor)) return true;
  Tensor dense = tensor;
  roideploy_set_dense_strides(&dense);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] > 1 && tensor.strides[axis] != dense.strides[axis]) return false;
  }
  return true;
}

std::string shape_text(const Tensor& tensor) {
  if (tensor.rank < 0 || tensor.rank > ROIDEPLOY_MAX_RANK) return join("rank ", tensor.rank);
  std::string text = "shape [";
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (axis > 0) text += ",";
    text += tensor.shape[axis] < 0 ? "?" : std::to_string(tensor.shape[axis]);
  }
  return text + "]";
}

std::string type_text(int type) {
  static const char* const kNames[] = {
      "of unknown type", "float32", "uint8",     "int8",       "uint16",  "int16",
      "int32",           "int64",   "string",    "bool",       "float16", "float64",
      "uint32",          "uint64",  "complex64", "complex128", "bfloat16"};
  if (type >= 0 && type < int(std::size(kNames))) return kNames[type];
  return join("of ONNX type ", type);
}

void refuse_shape(const Tensor& tensor, const std::string& name, const std::string& form) {
  refuse(name, " has ", shape_text(tensor), ", but must be ", form);
}

void expect_rank(const Tensor& tensor, const std::string& name, int rank, const std::string& form) {
  if (differ(tensor.rank, rank)) refuse_shape(tensor, name, form);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] > INT32_MAX) {
      refuse(name, " has ", shape_text(tensor), ", but the limit for an axis is ", INT32_MAX);
    }
  }
}

void expect_readable(const Tensor& tensor, const std::string& name) {
  if (tensor.type == ROIDEPLOY_UNKNOWN_TYPE || tensor.rank < 0 ||
      std::any_of(tensor.shape, tensor.shape + tensor.rank, [](int64_t n) { return n < 0; })) {
    refuse(name, " needs a known type and shape to run");
  }
  if (is_empty(tensor)) return;
  if (std::any_of(tensor.strides, tensor.strides + tensor.rank, [](int64_t n) { return n < 0; })) {
    refuse(name, " has a negative stride");
  }
  if (!tensor.data) refuse(name, " has no data");
  if (reinterpret_cast<uintptr_t>(tensor.data) % element_bytes(tensor.type) != 0) {
    refuse(name, " is not aligned to its element size");
  }
}

void expect_like(const Tensor& tensor, const std::string& name, const Tensor& model) {
  if (tensor.type != model.type) {
    refuse(name, " is ", type_text(tensor.type), ", but must be ", type_text(model.type));
  }
  if (tensor.rank != model.rank ||
      !std::equal(model.shape, model.shape + model.rank, tensor.shape)) {
    refuse_shape(tensor, name, "of " + shape_text(model));
  }
  expect_readable(tensor, name);
}

void expect_dense(const Tensor& tensor, const std::string& name) {
  if (!is_dense(tensor)) refuse(name, " must be dense and row-major");
}

}  // namespace roideploy
