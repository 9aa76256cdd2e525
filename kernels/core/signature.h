// Checks that follow from an operator's description alone: how many inputs, and of which types.
#pragma once

#include "core/tensor.h"

namespace roideploy {

const RoideployInput& input_at(const RoideployDescription& description, int index);

// "rois", or "levels[2]" for a variadic input.
std::string input_name(const RoideployDescription& description, int index);

Inputs expect_inputs(const RoideployDescription& description, const Tensor* tensors, size_t count);

// The type of the features, which decides the types of all other tensors.
int element_type(const RoideployDescription& description, Inputs inputs);

int role_type(int role, int element_type);

}  // namespace roideploy
