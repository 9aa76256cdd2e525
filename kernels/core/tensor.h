// Checks on tensors. Each passes over whatever is still unknown about a tensor.
#pragma once

#include <roideploy/roideploy.h>

#include <string>

namespace roideploy {

using Tensor = RoideployTensor;

struct Inputs {
  const Tensor* tensors;
  int count;

  const Tensor& operator[](int index) const { return tensors[index]; }
};

// The length of an axis, or -1 when it is unknown.
inline int64_t length(const Tensor& tensor, int axis) {
  return axis < tensor.rank && tensor.shape[axis] >= 0 ? tensor.shape[axis] : -1;
}

inline bool differ(int64_t a, int64_t b) { return a >= 0 && b >= 0 && a != b; }

size_t element_bytes(int type);
bool is_empty(const Tensor& tensor);
bool is_dense(const Tensor& tensor);  // and row-major
std::string shape_text(const Tensor& tensor);
std::string type_text(int type);

// `form` is the accepted shape as the user would write it, such as "[K,5]".
void expect_rank(const Tensor& tensor, const std::string& name, int rank, const std::string& form);
[[noreturn]] void refuse_shape(const Tensor& tensor, const std::string& name,
                               const std::string& form);

// Refuses a tensor that cannot be read: unknown axes, negative strides, no data or misaligned data.
void expect_readable(const Tensor& tensor, const std::string& name);

// Refuses a tensor whose type or shape is not that of `model`.
void expect_like(const Tensor& tensor, const std::string& name, const Tensor& model);
void expect_dense(const Tensor& tensor, const std::string& name);

}  // namespace roideploy
