#include "core/signature.h"

#include <algorithm>

#include "core/error.h"

namespace roideploy {
namespace {

void expect_count(const RoideployDescription& description, size_t count) {
  const size_t declared = description.input_count;
  const RoideployInput& last = description.inputs[declared - 1];
  const size_t least = declared - (last.arity == ROIDEPLOY_OPTIONAL);
  if (last.arity == ROIDEPLOY_VARIADIC && count > ROIDEPLOY_MAX_INPUTS) {
    refuse("got ", count - declared + 1, " ", last.name, ", but the limit is ",
           ROIDEPLOY_MAX_INPUTS - declared + 1);
  }
  if (count >= least && (count <= declared || last.arity == ROIDEPLOY_VARIADIC)) return;
  std::string names;
  for (size_t i = 0; i < declared; ++i) names += join(i ? ", " : "", description.inputs[i].name);
  refuse("got ", count, " inputs, but takes ", names,
         last.arity == ROIDEPLOY_OPTIONAL ? " (optional)" : "");
}

bool is_floating(int type) {
  return type == ROIDEPLOY_FLOAT32 || type == ROIDEPLOY_FLOAT16 || type == ROIDEPLOY_BFLOAT16 ||
         type == ROIDEPLOY_FLOAT64;
}

}  // namespace

const RoideployInput& input_at(const RoideployDescription& description, int index) {
  return description.inputs[std::min(size_t(index), description.input_count - 1)];
}

std::string input_name(const RoideployDescription& description, int index) {
  const RoideployInput& input = input_at(description, index);
  if (input.arity != ROIDEPLOY_VARIADIC) return input.name;
  return input.name + ("[" + std::to_string(index + 1 - int(description.input_count)) + "]");
}

int element_type(const RoideployDescription& description, Inputs inputs) {
  for (int i = 0; i < inputs.count; ++i) {
    if (input_at(description, i).role == ROIDEPLOY_ROLE_FEATURES) return inputs[i].type;
  }
  return ROIDEPLOY_FLOAT32;
}

int role_type(int role, int element_type) {
  if (role == ROIDEPLOY_ROLE_INDICES) return ROIDEPLOY_INT32;
  if (role == ROIDEPLOY_ROLE_QUANTIZED) return ROIDEPLOY_UINT8;
  if (role != ROIDEPLOY_ROLE_COORDINATES) return element_type;
  return element_type == ROIDEPLOY_FLOAT64 ? ROIDEPLOY_FLOAT64 : ROIDEPLOY_FLOAT32;
}

Inputs expect_inputs(const RoideployDescription& description, const Tensor* tensors, size_t count) {
  expect_count(description, count);
  if (!tensors) refuse("the inputs are null");
  const Inputs inputs{tensors, int(count)};
  const int element = element_type(description, inputs);
  for (int i = 0; i < inputs.count; ++i) {
    const int role = input_at(description, i).role;
    const int type = inputs[i].type;
    const int wanted = role_type(role, element);
    if (type == ROIDEPLOY_UNKNOWN_TYPE) continue;
    if (role == ROIDEPLOY_ROLE_PIXELS) {
      if (type == ROIDEPLOY_UINT8 || type == ROIDEPLOY_UINT16 || type == ROIDEPLOY_FLOAT32)
        continue;
      refuse(input_name(description, i), " is ", type_text(type),
             ", but must be uint8, uint16 or float32");
    }
    if (role == ROIDEPLOY_ROLE_FEATURES && !is_floating(type)) {
      refuse(input_name(description, i), " is ", type_text(type),
             ", but must be float32, float16, bfloat16 or float64");
    }
    if (type != wanted && wanted != ROIDEPLOY_UNKNOWN_TYPE) {
      refuse(input_name(description, i), " is ", type_text(type), ", but must be ",
             type_text(wanted));
    }
  }
  return inputs;
}

}  // namespace roideploy
