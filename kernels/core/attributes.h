// An operator names each attribute once, by calling these from its `attributes` method. The same
// calls describe it (a member's initial value is its default), and read and check given values.
#pragma once

#include <roideploy/roideploy.h>

#include <initializer_list>
#include <vector>

namespace roideploy {

enum Presence { kOptional, kRequired };
enum Range { kAnyNumber, kFinite, kPositive, kNotNegative };

class Attributes {
 public:
  // Only collects the parameters.
  Attributes() = default;
  Attributes(const RoideployAttribute* given, size_t count);

  void integer(const char* name, int& value, int low, int high, Presence presence = kOptional);
  void flag(const char* name, int& value) { integer(name, value, 0, 1); }
  void number(const char* name, double& value, Range range, Presence presence = kOptional);
  void numbers(const char* name, double* values, int& count, int capacity, Range range,
               Presence presence);
  // `value` is an index into `choices`.
  void choice(const char* name, int& value, std::initializer_list<const char*> choices);

  // Refuses any given attribute that the operator did not ask for.
  void expect_no_others() const;
  bool reading() const { return reading_; }
  const std::vector<RoideployParameter>& parameters() const { return parameters_; }

 private:
  // Records the parameter, and returns the value that was given for it, if any.
  const RoideployAttribute* declare(const RoideployAttribute& parameter, Presence presence);

  bool reading_ = false;
  std::vector<RoideployAttribute> given_;
  std::vector<RoideployParameter> parameters_;
};

}  // namespace roideploy
