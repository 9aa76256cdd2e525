// The drivers' messages: little-endian int64 values, and blobs that start with their length.
#pragma once

#include <cstdio>
#include <cstdlib>

#include "../../plugins/common/operator.h"

namespace roideploy::wire {

inline void read_bytes(void* data, size_t size) {
  if (size > 0 && std::fread(data, 1, size, stdin) != size) std::exit(0);
}

template <class T = int64_t>
T read_int() {
  int64_t value;
  read_bytes(&value, sizeof value);
  return T(value);
}

template <class T>
std::vector<T> read_blob() {
  std::vector<T> blob(read_int<size_t>() / sizeof(T));
  read_bytes(blob.data(), blob.size() * sizeof(T));
  return blob;
}

inline std::string read_text() {
  const auto blob = read_blob<char>();
  return {blob.begin(), blob.end()};
}

inline void write_int(int64_t value) { std::fwrite(&value, sizeof value, 1, stdout); }

inline void write_blob(const void* data, size_t size) {
  write_int(int64_t(size));
  if (size > 0) std::fwrite(data, 1, size, stdout);
}

inline void write_text(const std::string& text) { write_blob(text.data(), text.size()); }

inline std::vector<plugin::Attribute> read_attributes() {
  std::vector<plugin::Attribute> attributes(read_int<size_t>());
  for (auto& attribute : attributes) {
    attribute = {read_text(), read_int<int32_t>(), read_int(), read_text(), read_blob<double>()};
  }
  return attributes;
}

struct Tensors {
  std::vector<RoideployTensor> views;
  std::vector<std::vector<char>> memory;
};

inline Tensors read_tensors() {
  Tensors tensors;
  for (int64_t left = read_int(); left > 0; --left) {
    RoideployTensor view{nullptr, read_int<int32_t>(), read_int<int32_t>(), {}, {}};
    for (int64_t& axis : view.shape) axis = read_int();
    for (int64_t& stride : view.strides) stride = read_int();
    view.data = tensors.memory.emplace_back(read_blob<char>()).data();
    tensors.views.push_back(view);
  }
  return tensors;
}

// Filled with a value that no test expects, so that a cell left unwritten shows.
inline Tensors allocate(RoideployTensor view) {
  size_t bytes = view.type == ROIDEPLOY_FLOAT64 ? 8 : view.type >= ROIDEPLOY_FLOAT16 ? 2 : 4;
  if (view.type == ROIDEPLOY_UINT8) bytes = 1;
  for (int axis = 0; axis < view.rank; ++axis) bytes *= size_t(view.shape[axis]);
  Tensors tensors;
  view.data = tensors.memory.emplace_back(bytes, char(0x77)).data();
  tensors.views.push_back(view);
  return tensors;
}

inline void write_results(const Tensors& tensors) {
  write_int(int64_t(tensors.views.size()));
  for (size_t i = 0; i < tensors.views.size(); ++i) {
    const RoideployTensor& view = tensors.views[i];
    write_int(view.type);
    write_blob(view.shape, sizeof(int64_t) * size_t(view.rank));
    write_blob(tensors.memory[i].data(), tensors.memory[i].size());
  }
}

// `fn` writes the results, or throws.
template <class Fn>
void answer(const Fn& fn) {
  try {
    fn();
  } catch (const plugin::Failure& failure) {
    write_int(-1);
    write_text(failure.what());
  }
  std::fflush(stdout);
}

}  // namespace roideploy::wire
