// An operator's attributes as TensorRT's plugin fields.
//
// An engine stores `format_version`, `preferred_workspace`, and then every attribute in the order
// of the description: an int as one kINT32, floats as kFLOAT32, and a string as kCHAR with its NUL.
// An empty list is left out. python/roideploy/_runtime/tensorrt/fields.py has the same format.
//
// `preferred_workspace` is 1 if the engine reserved roideploy_preferred_workspace and not only the
// least, which `enqueue` has no other way to learn. Version 1 lacks that field, and means 0.
#pragma once

#include <NvInferRuntime.h>

#include "../common/operator.h"

namespace roideploy::trt {

using namespace plugin;

constexpr int32_t kFormatVersion = 2;

// Copies the fields, whose memory is temporary. `stored` says that they come from an engine.
std::vector<Attribute> read_fields(const RoideployDescription& description,
                                   const nvinfer1::PluginFieldCollection* fields, bool stored);

// Whether the engine has the preferred workspace, or will have it once it is built.
bool has_preferred_workspace(const RoideployDescription& description,
                             const nvinfer1::PluginFieldCollection* fields, bool stored);

// A collection of fields, and the memory that it points into.
class Fields {
 public:
  // The names and types alone, by which the ONNX parser knows what to pass.
  explicit Fields(const RoideployDescription& description);
  // What an engine stores of attributes that made a valid operator.
  Fields(const RoideployDescription& description, const std::vector<Attribute>& attributes,
         bool preferred_workspace);
  Fields(const Fields&) = delete;
  Fields& operator=(const Fields&) = delete;

  const nvinfer1::PluginFieldCollection* collection() const { return &collection_; }
  // Each field's name and its bytes in hexadecimal.
  std::string text() const;

 private:
  template <class T>
  void add(const char* name, nvinfer1::PluginFieldType type, const std::vector<T>& values);

  std::vector<std::vector<char>> memory_;
  std::vector<nvinfer1::PluginField> fields_;
  nvinfer1::PluginFieldCollection collection_{};
};

}  // namespace roideploy::trt
