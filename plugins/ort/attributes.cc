// Reads a node's attributes. ONNX Runtime has one way for kernels and another for shape inference.
#include "ort.h"

namespace roideploy::ort {
namespace {

// `read(name, kind, data, size)` fills `data`, or with null data gives the size in bytes.
template <class Read>
bool read_as(const Read& read, int kind, Attribute& attribute) {
  const char* name = attribute.name.c_str();
  attribute.kind = kind;
  size_t bytes = kind == ROIDEPLOY_INT ? sizeof(int64_t) : sizeof(float);
  if (kind == ROIDEPLOY_INT) return read(name, kind, &attribute.integer, bytes);
  if (kind != ROIDEPLOY_FLOAT) {
    bytes = 0;
    if (!read(name, kind, nullptr, bytes) && bytes == 0) return false;
  }
  if (kind == ROIDEPLOY_STRING) {
    std::vector<char> text(++bytes + 1);
    if (!read(name, kind, text.data(), bytes)) return false;
    attribute.text = text.data();
    return true;
  }
  std::vector<float> numbers(bytes / sizeof(float));
  if (!numbers.empty() && !read(name, kind, numbers.data(), bytes)) return false;
  attribute.numbers.assign(numbers.begin(), numbers.end());
  return true;
}

bool read_for_kernel(const OrtKernelInfo* info, const char* name, int kind, void* data,
                     size_t& bytes) {
  const OrtApi& ort = api();
  switch (kind) {
    case ROIDEPLOY_INT:
      return succeeded(ort.KernelInfoGetAttribute_int64(info, name, static_cast<int64_t*>(data)));
    case ROIDEPLOY_FLOAT:
      return succeeded(ort.KernelInfoGetAttribute_float(info, name, static_cast<float*>(data)));
    case ROIDEPLOY_STRING:
      return succeeded(
          ort.KernelInfoGetAttribute_string(info, name, static_cast<char*>(data), &bytes));
    default: {
      size_t count = bytes / sizeof(float);
      const bool found = succeeded(
          ort.KernelInfoGetAttributeArray_float(info, name, static_cast<float*>(data), &count));
      bytes = count * sizeof(float);
      return found;
    }
  }
}

// Reads an attribute of whatever kind it is. Any attribute at all reads as an empty list, so lists
// come last. One of ints is left with no kind, since no operator takes that.
template <class Read>
bool read_any(const Read& read, const OrtKernelInfo* info, Attribute& attribute) {
  for (const int kind : {ROIDEPLOY_INT, ROIDEPLOY_FLOAT, ROIDEPLOY_STRING}) {
    if (read_as(read, kind, attribute)) return true;
  }
  size_t count = 0;
  succeeded(api().KernelInfoGetAttributeArray_int64(info, attribute.name.c_str(), nullptr, &count));
  attribute.kind = -1;
  return count > 0 || read_as(read, ROIDEPLOY_FLOATS, attribute);
}

}  // namespace

std::vector<Attribute> read_attributes(const RoideployDescription& description,
                                       const OrtKernelInfo* info) {
  const auto read = [&](const char* name, int kind, void* data, size_t& bytes) {
    return read_for_kernel(info, name, kind, data, bytes);
  };
  Attribute version{"plugin_version"};
  if (read_as(read, ROIDEPLOY_STRING, version) && version.text != "1") {
    throw Failure(std::string(description.name) + ": the node has plugin_version '" + version.text +
                  "', but this roideploy reads version '1'; upgrade roideploy");
  }
  std::vector<Attribute> attributes;
  for (size_t i = 0; i < description.parameter_count; ++i) {
    Attribute attribute{description.parameters[i].attribute.name};
    if (read_any(read, info, attribute)) attributes.push_back(attribute);
  }
  return attributes;
}

std::vector<Attribute> read_attributes(const RoideployDescription& description,
                                       const OrtShapeInferContext* context) {
  const auto read = [&](const char* name, int kind, void* data, size_t& bytes) {
    constexpr OrtOpAttrType kTypes[] = {ORT_OP_ATTR_INT, ORT_OP_ATTR_FLOAT, ORT_OP_ATTR_STRING,
                                        ORT_OP_ATTR_FLOATS};
    const OrtOpAttr* attribute = nullptr;
    if (!succeeded(api().ShapeInferContext_GetAttribute(context, name, &attribute)) || !attribute)
      return false;
    float spare = 0;  // some releases refuse a null buffer before they give the size
    return succeeded(
        api().ReadOpAttr(attribute, kTypes[kind], data ? data : &spare, bytes, &bytes));
  };
  std::vector<Attribute> attributes;
  for (size_t i = 0; i < description.parameter_count; ++i) {
    const RoideployAttribute& parameter = description.parameters[i].attribute;
    Attribute attribute{parameter.name};
    if (read_as(read, parameter.kind, attribute)) attributes.push_back(attribute);
  }
  return attributes;
}

}  // namespace roideploy::ort
