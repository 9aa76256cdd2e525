#include "core/attributes.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>

#include "core/error.h"

namespace roideploy {
namespace {

const char* kind_text(int kind) {
  switch (kind) {
    case ROIDEPLOY_INT: return "an int";
    case ROIDEPLOY_FLOAT: return "a float";
    case ROIDEPLOY_STRING: return "a string";
    case ROIDEPLOY_FLOATS: return "a list of floats";
    default: return "of another type";
  }
}

RoideployAttribute named(const char* name, int kind) {
  RoideployAttribute attribute{};
  attribute.name = name;
  attribute.kind = kind;
  return attribute;
}

// Ranges hold for the value as a float32, which is how graphs store it and most kernels use it.
double in_range(const char* name, double value, Range range) {
  const bool finite = std::fabs(value) <= FLT_MAX;
  const char* wanted = nullptr;
  if (range == kAnyNumber && !finite && std::isfinite(value)) wanted = "a float32";
  if (range == kFinite && !finite) wanted = "finite";
  if (range == kPositive && !(finite && float(value) > 0)) wanted = "finite and positive";
  if (range == kNotNegative && !(finite && value >= 0)) wanted = "finite and not negative";
  if (wanted) refuse("attribute ", name, " is ", value, ", but must be ", wanted);
  return value;
}

}  // namespace

Attributes::Attributes(const RoideployAttribute* given, size_t count) : reading_(true) {
  if (count > 0 && !given) refuse("the attributes are null");
  for (size_t i = 0; i < count; ++i) {
    if (!given[i].name) refuse("attribute ", i, " has no name");
    given_.push_back(given[i]);
  }
}

const RoideployAttribute* Attributes::declare(const RoideployAttribute& parameter,
                                              Presence presence) {
  parameters_.push_back({parameter, presence == kRequired});
  const RoideployAttribute* found = nullptr;
  for (const auto& attribute : given_) {
    if (std::strcmp(attribute.name, parameter.name) != 0) continue;
    if (found) refuse("attribute ", parameter.name, " is given twice");
    found = &attribute;
  }
  if (!found && reading_ && presence == kRequired) {
    refuse("the required attribute ", parameter.name, " is missing");
  }
  if (found && found->kind != parameter.kind) {
    refuse("attribute ", parameter.name, " is ", kind_text(found->kind), ", but must be ",
           kind_text(parameter.kind));
  }
  return found;
}

void Attributes::integer(const char* name, int& value, int low, int high, Presence presence) {
  auto parameter = named(name, ROIDEPLOY_INT);
  parameter.integer = value;
  const auto* given = declare(parameter, presence);
  if (!given) return;
  if (given->integer < low) {
    refuse("attribute ", name, " is ", given->integer, ", but must be at least ", low);
  }
  if (given->integer > high) {
    refuse("attribute ", name, " is ", given->integer, ", but the limit is ", high);
  }
  value = int(given->integer);
}

void Attributes::number(const char* name, double& value, Range range, Presence presence) {
  auto parameter = named(name, ROIDEPLOY_FLOAT);
  parameter.number = value;
  if (const auto* given = declare(parameter, presence))
    value = in_range(name, given->number, range);
}

void Attributes::numbers(const char* name, double* values, int& count, int capacity, Range range,
                         Presence presence) {
  const auto* given = declare(named(name, ROIDEPLOY_FLOATS), presence);
  if (!given) return;
  if (given->count > size_t(capacity)) {
    refuse("attribute ", name, " has ", given->count, " values, but the limit is ", capacity);
  }
  if (given->count > 0 && !given->numbers) refuse("attribute ", name, " has no data");
  count = int(given->count);
  for (int i = 0; i < count; ++i) values[i] = in_range(name, given->numbers[i], range);
}

void Attributes::choice(const char* name, int& value, std::initializer_list<const char*> choices) {
  auto parameter = named(name, ROIDEPLOY_STRING);
  parameter.text = choices.begin()[value];
  const auto* given = declare(parameter, kOptional);
  if (!given) return;
  const std::string text = given->text ? given->text : "";
  const auto found = std::find(choices.begin(), choices.end(), text);
  if (found == choices.end()) {
    std::string accepted;
    for (const char* choice : choices)
      accepted += join(accepted.empty() ? "'" : " or '", choice, "'");
    refuse("attribute ", name, " is '", text.substr(0, 64), "', but must be ", accepted);
  }
  value = int(found - choices.begin());
}

void Attributes::expect_no_others() const {
  for (const auto& attribute : given_) {
    const auto same = [&](const RoideployParameter& parameter) {
      return std::strcmp(parameter.attribute.name, attribute.name) == 0;
    };
    if (std::any_of(parameters_.begin(), parameters_.end(), same)) continue;
    std::string accepted;
    for (const auto& parameter : parameters_) {
      accepted += join(accepted.empty() ? "" : ", ", parameter.attribute.name);
    }
    refuse("unknown attribute ", std::string(attribute.name).substr(0, 64), "; the attributes are ",
           accepted);
  }
}

}  // namespace roideploy
