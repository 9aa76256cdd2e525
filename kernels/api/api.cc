// The C API: it checks its arguments, calls the operator, and turns exceptions into a status.
#include <algorithm>
#include <cstring>

#include "api/guarded.h"
#include "api/operator_list.h"
#include "core/signature.h"
#include "cpu/interrupt.h"
#include "cpu/isa.h"

struct RoideployOperator {
  const RoideployDescription& description;
  std::unique_ptr<roideploy::Operator> implementation;
};

namespace roideploy {
namespace {

// Calls fn with inputs that passed every check that needs no data.
template <class Fn>
RoideployStatus with_inputs(const RoideployOperator* op, const Tensor* tensors, size_t count,
                            RoideployError* error, Fn&& fn) noexcept {
  return guarded(op ? op->description.name : "roideploy", error, [&] {
    const Inputs inputs = expect_inputs(required(op, "the operator").description, tensors, count);
    op->implementation->check(inputs);
    fn(inputs);
  });
}

// -1 if it is unknown. Each axis is below 2^31, and no rule multiplies more than two.
int64_t length_by(const RoideployAxis& rule, Inputs inputs) {
  if (rule.input < 0) return rule.value;
  int64_t product = 1;
  for (int axis = rule.axis; axis < rule.axis + rule.count; ++axis) {
    const int64_t factor = length(inputs[rule.input], axis);
    if (factor < 0) return -1;
    product *= factor;
  }
  return product / rule.value;
}

bool has_gradient(const RoideployDescription& description, int input) {
  const int role = input_at(description, input).role;
  return role <= ROIDEPLOY_ROLE_VALUES ||
         (role == ROIDEPLOY_ROLE_COORDINATES && description.has_coordinate_gradients);
}

Tensor infer(const RoideployOperator& op, Inputs inputs) {
  const RoideployShape rule = op.implementation->output_shape();
  Tensor output{};
  output.type = role_type(op.description.output_role, element_type(op.description, inputs));
  output.rank = rule.rank;
  int64_t bytes = sizeof(double);
  for (int i = 0; i < rule.rank; ++i) {
    output.shape[i] = length_by(rule.axes[i], inputs);
    if (output.shape[i] > INT64_MAX / bytes) refuse("the output is too large to address");
    bytes *= std::max<int64_t>(output.shape[i], 1);
  }
  roideploy_set_dense_strides(&output);
  return output;
}

// Checks what a run needs beyond `check`, and says whether there is anything to do.
bool prepare(const RoideployOperator& op, Inputs inputs, const Tensor* output, const char* name,
             const Context* context) {
  const int device = required(context, "the context").device;
  if (device != ROIDEPLOY_CPU && device != ROIDEPLOY_CUDA) refuse("unknown device ", device);
  for (int i = 0; i < inputs.count; ++i) expect_readable(inputs[i], input_name(op.description, i));
  expect_like(required(output, name), name, infer(op, inputs));
  expect_dense(*output, name);
  return !is_empty(*output);
}

const Registration& find_operator(const char* name) {
  std::string names;
  for (const Registration& entry : operator_list()) {
    if (std::strcmp(entry.description.name, name) == 0) return entry;
    names += (names.empty() ? "" : ", ") + std::string(entry.description.name);
  }
  refuse("no such operator; there are ", names);
}

}  // namespace
}  // namespace roideploy

using namespace roideploy;

uint32_t roideploy_api_version(void) { return ROIDEPLOY_API_VERSION; }

const RoideployDescription* roideploy_describe(size_t index) {
  const RoideployDescription* description = nullptr;
  guarded("", nullptr, [&] {
    if (index < operator_list().size()) description = &operator_list()[index].description;
  });
  return description;
}

RoideployStatus roideploy_create(const char* name, const RoideployAttribute* attributes,
                                 size_t count, RoideployOperator** op, RoideployError* error) {
  return guarded(name ? name : "roideploy", error, [&] {
    required(op, "the place for the operator") = nullptr;
    const Registration& entry = find_operator(&required(name, "the operator's name"));
    auto implementation = entry.make();
    Attributes given(attributes, count);
    implementation->attributes(given);
    given.expect_no_others();
    *op = new RoideployOperator{entry.description, std::move(implementation)};
  });
}

void roideploy_destroy(RoideployOperator* op) { delete op; }

void roideploy_output_shape(const RoideployOperator* op, RoideployShape* shape) {
  if (shape) *shape = op ? op->implementation->output_shape() : RoideployShape{};
}

RoideployStatus roideploy_infer(const RoideployOperator* op, const Tensor* tensors, size_t count,
                                Tensor* output, RoideployError* error) {
  return with_inputs(op, tensors, count, error,
                     [&](Inputs inputs) { required(output, "the output") = infer(*op, inputs); });
}

RoideployStatus roideploy_set_interrupt_check(RoideployInterruptCheck check, void* data,
                                              RoideployError* error) {
  return guarded("roideploy", error, [&] { cpu::set_interrupt_check(check, data); });
}

RoideployStatus roideploy_workspace(const RoideployOperator* op, const Tensor* tensors,
                                    size_t count, size_t* bytes, RoideployError* error) {
  return with_inputs(op, tensors, count, error, [&](Inputs inputs) {
    required(bytes, "the place for the size") = op->implementation->workspace(inputs);
  });
}

RoideployStatus roideploy_preferred_workspace(const RoideployOperator* op, const Tensor* tensors,
                                              size_t count, size_t* bytes, RoideployError* error) {
  return with_inputs(op, tensors, count, error, [&](Inputs inputs) {
    required(bytes, "the place for the size") = op->implementation->preferred_workspace(inputs);
  });
}

const char* roideploy_variant_name(const RoideployOperator* op, int32_t variant) {
  return op ? op->implementation->variant_name(variant) : nullptr;
}

RoideployStatus roideploy_forward(const RoideployOperator* op, const Tensor* tensors, size_t count,
                                  const Tensor* output, const Context* context,
                                  RoideployError* error) {
  return roideploy_forward_variant(op, 0, tensors, count, output, context, error);
}

RoideployStatus roideploy_forward_variant(const RoideployOperator* op, int32_t variant,
                                          const Tensor* tensors, size_t count, const Tensor* output,
                                          const Context* context, RoideployError* error) {
  return with_inputs(op, tensors, count, error, [&](Inputs inputs) {
    if (!prepare(*op, inputs, output, "the output", context)) return;
    const size_t needed = op->implementation->workspace(inputs);
    const auto address = reinterpret_cast<uintptr_t>(context->workspace);
    if (needed > 0 && (address == 0 || address % 16 != 0 || context->workspace_bytes < needed)) {
      refuse("needs a workspace of ", needed, " bytes, aligned to 16");
    }
    op->implementation->forward(inputs, *output, *context, variant);
  });
}

RoideployStatus roideploy_backward(const RoideployOperator* op, const Tensor* tensors, size_t count,
                                   const Tensor* output_gradient, const Tensor* gradients,
                                   const Context* context, RoideployError* error) {
  return with_inputs(op, tensors, count, error, [&](Inputs inputs) {
    const auto wanted = [](const Tensor& gradient) { return gradient.data != nullptr; };
    if (!op->description.has_backward && gradients &&
        std::any_of(gradients, gradients + count, wanted)) {
      refuse("has no backward pass, so its inputs have no gradients");
    }
    if (!prepare(*op, inputs, output_gradient, "the output's gradient", context)) return;
    required(gradients, "the list of gradients");
    if (!op->description.has_backward) return;  // none was asked for
    for (int i = 0; i < inputs.count; ++i) {
      if (!has_gradient(op->description, i) || !gradients[i].data) continue;
      Tensor model = inputs[i];
      model.type = role_type(ROIDEPLOY_ROLE_COORDINATES, model.type);
      expect_like(gradients[i], "the gradient of " + input_name(op->description, i), model);
    }
    op->implementation->backward(inputs, *output_gradient, {gradients, inputs.count}, *context);
  });
}

RoideployStatus roideploy_info(RoideployInfo* info, RoideployError* error) {
  return guarded("roideploy", error, [&] {
    required(info, "the place for the information") = {
        ROIDEPLOY_VERSION, cpu::isa_name(), cpu::usable_isa_names(), ROIDEPLOY_CUDA_ARCHITECTURES,
        ROIDEPLOY_CUDA_RELEASE};
  });
}
