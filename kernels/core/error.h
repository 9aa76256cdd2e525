// Errors travel as exceptions inside the kernels, and become a status at the C API.
#pragma once

#include <sstream>
#include <stdexcept>

namespace roideploy {

// The caller's attributes or inputs are at fault.
struct Invalid : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.exceptions(std::ios::badbit);
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Invalid(join(parts...));
}

}  // namespace roideploy
