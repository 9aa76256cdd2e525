// The C API for C++ adapters: owned attributes and operators, and errors as exceptions.
#pragma once

#include <roideploy/roideploy.h>

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace roideploy::plugin {

constexpr const char* kDomain = "roideploy";

struct Failure : std::runtime_error {
  RoideployStatus status;

  explicit Failure(const std::string& message, RoideployStatus code = ROIDEPLOY_INVALID)
      : std::runtime_error(message), status(code) {}
};

// Calls a function of the C API, whose last argument is the error.
template <class Fn, class... Args>
void call(Fn fn, Args... args) {
  RoideployError error;
  if (const RoideployStatus status = fn(args..., &error)) throw Failure(error.message, status);
}

struct Attribute {
  std::string name;
  int32_t kind = -1;
  int64_t integer = 0;
  std::string text{};
  std::vector<double> numbers{};  // one for ROIDEPLOY_FLOAT
};

using Operator = std::shared_ptr<const RoideployOperator>;

inline Operator create(const RoideployDescription& description,
                       const std::vector<Attribute>& given) {
  std::vector<RoideployAttribute> attributes;
  for (const Attribute& a : given) {
    attributes.push_back({a.name.c_str(), a.kind, a.integer, a.numbers.empty() ? 0 : a.numbers[0],
                          a.text.c_str(), a.numbers.data(), a.numbers.size()});
  }
  RoideployOperator* op = nullptr;
  call(roideploy_create, description.name, attributes.data(), attributes.size(), &op);
  return {op, roideploy_destroy};
}

inline int input_role(const RoideployDescription& description, size_t index) {
  return description.inputs[std::min(index, description.input_count - 1)].role;
}

inline bool has_input(const RoideployDescription& description, int role) {
  return std::any_of(description.inputs, description.inputs + description.input_count,
                     [&](const RoideployInput& input) { return input.role == role; });
}

inline bool runs_on_cuda(const RoideployDescription& description) {
  return description.output_role != ROIDEPLOY_ROLE_QUANTIZED;
}

// The type of a tensor in a graph whose features have the type `element`, and its photos `sample`.
inline int role_type(int role, int element, int sample = ROIDEPLOY_FLOAT32) {
  if (role == ROIDEPLOY_ROLE_INDICES) return ROIDEPLOY_INT32;
  if (role == ROIDEPLOY_ROLE_PIXELS) return sample;
  if (role == ROIDEPLOY_ROLE_QUANTIZED) return ROIDEPLOY_UINT8;
  return role == ROIDEPLOY_ROLE_COORDINATES ? ROIDEPLOY_FLOAT32 : element;
}

}  // namespace roideploy::plugin
