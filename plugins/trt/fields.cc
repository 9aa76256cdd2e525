#include "fields.h"

#include <cstring>

namespace roideploy::trt {
namespace {

using nvinfer1::PluginField;
using Type = nvinfer1::PluginFieldType;

constexpr const char* kVersionField = "format_version";
constexpr const char* kWorkspaceField = "preferred_workspace";

// An engine's fields need not be aligned.
template <class T>
T element(const PluginField& field, int index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(field.data) + size_t(index) * sizeof(T), sizeof(T));
  return value;
}

int wanted_kind(const RoideployDescription& description, const std::string& name) {
  for (size_t i = 0; i < description.parameter_count; ++i) {
    if (name == description.parameters[i].attribute.name)
      return description.parameters[i].attribute.kind;
  }
  return -1;
}

// A field of a type that no operator takes is left with no kind, which roideploy_create refuses.
Attribute read_field(const RoideployDescription& description, const PluginField& field) {
  if (!field.name) throw Failure(std::string(description.name) + ": a plugin field has no name");
  Attribute attribute{field.name};
  if (field.length < 0 || (field.length > 0 && !field.data)) {
    throw Failure(std::string(description.name) + ": attribute " + attribute.name + " has no data");
  }
  const bool list = wanted_kind(description, attribute.name) == ROIDEPLOY_FLOATS;
  if ((field.type == Type::kINT32 || field.type == Type::kINT64) && field.length == 1) {
    attribute.kind = ROIDEPLOY_INT;
    attribute.integer =
        field.type == Type::kINT32 ? element<int32_t>(field, 0) : element<int64_t>(field, 0);
  } else if (field.type == Type::kFLOAT32 || field.type == Type::kFLOAT64 ||
             (list && field.length == 0)) {
    attribute.kind = list || field.length != 1 ? ROIDEPLOY_FLOATS : ROIDEPLOY_FLOAT;
    for (int i = 0; i < field.length; ++i) {
      attribute.numbers.push_back(field.type == Type::kFLOAT32 ? element<float>(field, i)
                                                               : element<double>(field, i));
    }
  } else if (field.type == Type::kCHAR) {
    attribute.kind = ROIDEPLOY_STRING;
    const char* text = static_cast<const char*>(field.data);
    attribute.text.assign(text, std::find(text, text + field.length, '\0'));
  }
  return attribute;
}

Type field_type(int kind) {
  return kind == ROIDEPLOY_INT      ? Type::kINT32
         : kind == ROIDEPLOY_STRING ? Type::kCHAR
                                    : Type::kFLOAT32;
}

}  // namespace

std::vector<Attribute> read_fields(const RoideployDescription& description,
                                   const nvinfer1::PluginFieldCollection* fields, bool stored) {
  std::vector<Attribute> attributes;
  int64_t version = stored ? 0 : kFormatVersion;
  for (int i = 0; fields && fields->fields && i < fields->nbFields; ++i) {
    const Attribute attribute = read_field(description, fields->fields[i]);
    if (attribute.name == kVersionField) {
      version = attribute.integer;
    } else if (!stored || attribute.name != kWorkspaceField) {
      attributes.push_back(attribute);
    }
  }
  if (version < 1 || version > kFormatVersion) {
    throw Failure(std::string(description.name) + ": the engine has " + kVersionField + " " +
                  std::to_string(version) + ", but this roideploy reads 1 to " +
                  std::to_string(kFormatVersion) +
                  "; upgrade roideploy, or build the engine again");
  }
  return attributes;
}

bool has_preferred_workspace(const RoideployDescription& description,
                             const nvinfer1::PluginFieldCollection* fields, bool stored) {
  if (!stored) return true;
  for (int i = 0; fields && fields->fields && i < fields->nbFields; ++i) {
    const Attribute attribute = read_field(description, fields->fields[i]);
    if (attribute.name == kWorkspaceField) return attribute.integer == 1;
  }
  return false;
}

template <class T>
void Fields::add(const char* name, Type type, const std::vector<T>& values) {
  const char* bytes = reinterpret_cast<const char*>(values.data());
  const auto& copy = memory_.emplace_back(bytes, bytes + values.size() * sizeof(T));
  fields_.emplace_back(name, copy.data(), type, int32_t(values.size()));
  collection_.nbFields = int32_t(fields_.size());
  collection_.fields = fields_.data();
}

Fields::Fields(const RoideployDescription& description) {
  for (size_t i = 0; i < description.parameter_count; ++i) {
    const RoideployAttribute& parameter = description.parameters[i].attribute;
    add(parameter.name, field_type(parameter.kind), std::vector<char>());
  }
}

Fields::Fields(const RoideployDescription& description, const std::vector<Attribute>& attributes,
               bool preferred_workspace) {
  add(kVersionField, Type::kINT32, std::vector<int32_t>{kFormatVersion});
  add(kWorkspaceField, Type::kINT32, std::vector<int32_t>{preferred_workspace});
  for (size_t i = 0; i < description.parameter_count; ++i) {
    const RoideployAttribute& parameter = description.parameters[i].attribute;
    Attribute value{parameter.name, parameter.kind, parameter.integer,
                    parameter.text ? parameter.text : ""};
    if (parameter.kind == ROIDEPLOY_FLOAT) value.numbers = {parameter.number};
    for (const Attribute& given : attributes) {
      if (given.name == parameter.name) value = given;
    }
    if (value.kind == ROIDEPLOY_INT) {
      add(parameter.name, Type::kINT32, std::vector{int32_t(value.integer)});
    } else if (value.kind == ROIDEPLOY_STRING) {
      add(parameter.name, Type::kCHAR,
          std::vector<char>(value.text.c_str(), value.text.c_str() + value.text.size() + 1));
    } else if (!value.numbers.empty()) {
      add(parameter.name, Type::kFLOAT32,
          std::vector<float>(value.numbers.begin(), value.numbers.end()));
    }
  }
}

std::string Fields::text() const {
  constexpr const char* kDigits = "0123456789abcdef";
  std::string text;
  for (size_t i = 0; i < fields_.size(); ++i) {
    text += std::string(i ? " " : "") + fields_[i].name + "=";
    for (const char byte : memory_[i]) text += {kDigits[uint8_t(byte) >> 4], kDigits[byte & 15]};
  }
  return text;
}

}  // namespace roideploy::trt
