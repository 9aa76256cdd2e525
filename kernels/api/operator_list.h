// The operator list. Every host's adapter loops over it, through roideploy_describe.
#pragma once

#include <memory>
#include <vector>

#include "core/operator.h"

namespace roideploy {

struct Registration {
  RoideployDescription description;
  std::vector<RoideployParameter> parameters;
  std::unique_ptr<Operator> (*make)();
};

const std::vector<Registration>& operator_list();

}  // namespace roideploy
