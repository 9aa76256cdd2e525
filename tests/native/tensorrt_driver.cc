// Runs each call through the TensorRT plugin, in the order in which TensorRT would. A builder with
// no GPU never calls the half that runs. The kernels run on the host.
#include <cstring>

#include "../../plugins/trt/fields.h"
#include "../../plugins/trt/plugin.h"
#include "../../plugins/trt/tensors.h"
#include "wire.h"

using namespace nvinfer1;
using namespace roideploy::trt;
using namespace roideploy::wire;

namespace {

struct LastError : ILogger {
  std::string text;
  void log(Severity, const AsciiChar* message) noexcept override { text = message; }
} last_error;

void expect(bool ok) {
  if (!ok) throw Failure(last_error.text);
}

using Owned = std::unique_ptr<IPluginV3>;

template <class T>
T& capability(const Owned& plugin, PluginCapabilityType type) {
  return *static_cast<T*>(plugin->getCapabilityInterface(type));
}

// As the ONNX parser passes them. They are gone when the plugin has been made.
Owned parse(IPluginCreatorV3One& creator, const std::vector<Attribute>& attributes,
            TensorRTPhase phase) {
  std::vector<PluginField> fields;
  std::vector<std::vector<float>> floats;
  for (const Attribute& a : attributes) {
    const auto& numbers = floats.emplace_back(a.numbers.begin(), a.numbers.end());
    PluginField field(a.name.c_str(), numbers.data(), PluginFieldType::kFLOAT32,
                      int(numbers.size()));
    if (a.kind == ROIDEPLOY_INT) field = {field.name, &a.integer, PluginFieldType::kINT64, 1};
    if (a.kind == ROIDEPLOY_STRING)
      field = {field.name, a.text.c_str(), PluginFieldType::kCHAR, int(a.text.size()) + 1};
    fields.push_back(field);
  }
  const PluginFieldCollection collection{int(fields.size()), fields.data()};
  Owned plugin(creator.createPlugin("node", &collection, phase));
  expect(plugin != nullptr);
  return plugin;
}

// The Python side pads channels-last halves to 8 channels, as kHWC8 does.
PluginTensorDesc describe(const RoideployTensor& tensor, bool channels_last_map) {
  PluginTensorDesc desc{{tensor.rank, {}}, data_type(tensor.type), TensorFormat::kLINEAR, 1};
  std::copy_n(tensor.shape, std::min(tensor.rank, ROIDEPLOY_MAX_RANK), desc.dims.d);
  if (channels_last_map) desc.format = channels_last(desc.type);
  return desc;
}

// Which plugin runs: that of a new engine, the builder's own, or that of an engine whose fields are
// the attributes.
enum class Origin { kEngine, kBuilder, kStoredFields };

struct Call {
  size_t index;
  std::vector<Attribute> attributes;
  Origin origin;
  int32_t tactic;
  size_t stored_workspace;
  Tensors inputs;
  Tensors output;
  bool hwc;
};

template <class Container>
void append(Tensors& results, int32_t type, const Container& values) {
  const char* bytes = reinterpret_cast<const char*>(values.data());
  results.memory.emplace_back(bytes, bytes + values.size() * sizeof values[0]);
  results.views.push_back({nullptr, type, 1, {int64_t(values.size())}, {}});
}

IPluginV3OneRuntime& runtime_of(const Owned& plugin) {
  return capability<IPluginV3OneRuntime>(plugin, PluginCapabilityType::kRUNTIME);
}

// Answers with the output, the workspace, the tactics, the timing-cache id, the stored names, and
// the values of the stored integers.
void run(Call& call) {
  const RoideployDescription& description = *roideploy_describe(call.index);
  auto& creator = *static_cast<IPluginCreatorV3One*>(creators()[call.index]);
  const int count = int(call.inputs.views.size());
  const bool stored = call.origin == Origin::kStoredFields;
  Owned plugin(
      parse(creator, call.attributes, stored ? TensorRTPhase::kRUNTIME : TensorRTPhase::kBUILD)
          ->clone());

  std::vector<PluginTensorDesc> descs;
  std::vector<DynamicPluginTensorDesc> ranges;
  std::vector<const void*> data;
  for (const RoideployTensor& tensor : call.inputs.views) {
    const bool is_map =
        description.takes_maps && input_role(description, data.size()) == ROIDEPLOY_ROLE_FEATURES;
    descs.push_back(describe(tensor, call.hwc && is_map));
    data.push_back(tensor.data);
  }
  Tensors results = allocate(call.output.views.at(0));
  descs.push_back(describe(results.views[0], false));
  for (const auto& desc : descs) ranges.push_back({desc, desc.dims, desc.dims, desc.dims});

  size_t workspace_bytes = call.stored_workspace;
  std::vector<int32_t> tactics;
  std::string timing_id;
  if (!stored) {
    auto& build = capability<IPluginV3OneBuild>(plugin, PluginCapabilityType::kBUILD);
    last_error.text = "a format was refused";
    for (int i = 0; i <= count; ++i)
      expect(build.supportsFormatCombination(i, ranges.data(), count, 1));
    expect(build.configurePlugin(ranges.data(), count, &ranges.back(), 1) == 0);
    workspace_bytes = build.getWorkspaceSize(ranges.data(), count, &ranges.back(), 1);
    tactics.resize(size_t(build.getNbTactics()));
    expect(build.getValidTactics(tactics.data(), int32_t(tactics.size())) == 0);
    timing_id = build.getTimingCacheID();
  }
  if (call.origin == Origin::kEngine) {
    plugin.reset(creator.createPlugin("node", runtime_of(plugin).getFieldsToSerialize(),
                                      TensorRTPhase::kRUNTIME));
    expect(plugin != nullptr);
  }

  // The headers do not say whether the tactic is set before the plugin is attached, or after.
  expect(runtime_of(plugin).setTactic(call.tactic) == 0);
  plugin.reset(runtime_of(plugin).attachToContext(nullptr));
  IPluginV3OneRuntime& runtime = runtime_of(plugin);
  std::vector<char> workspace(workspace_bytes, char(0x77));
  expect(runtime.onShapeChange(descs.data(), count, &descs.back(), 1) == 0);
  expect(runtime.enqueue(descs.data(), &descs.back(), data.data(), &results.views[0].data,
                         workspace.data(), nullptr) == 0);

  std::string names;
  std::vector<int32_t> integers;
  const PluginFieldCollection& fields = *runtime.getFieldsToSerialize();
  for (int i = 0; i < fields.nbFields; ++i) {
    const PluginField& field = fields.fields[i];
    names += field.name + std::string(" ");
    if (field.type == PluginFieldType::kINT32)
      integers.push_back(*static_cast<const int32_t*>(field.data));
  }
  const int bytes = element_type(DataType::kUINT8);
  append(results, bytes, workspace);
  append(results, ROIDEPLOY_INT32, tactics);
  append(results, bytes, timing_id);
  append(results, bytes, names);
  append(results, ROIDEPLOY_INT32, integers);
  write_results(results);
}

}  // namespace

ILogger* roideploy::trt::logger() noexcept { return &last_error; }

bool roideploy::trt::upload(void* target, const void* source, size_t bytes, cudaStream_t) noexcept {
  std::memcpy(target, source, bytes);
  return true;
}

int main(int argc, char**) {
  write_text("tensorrt");
  std::fflush(stdout);
  for (;;) {
    const std::string name = read_text();
    size_t index = 0;
    while (name != roideploy_describe(index)->name) ++index;
    Call call{index,
              read_attributes(),
              read_int<Origin>(),
              read_int<int32_t>(),
              read_int<size_t>(),
              read_tensors(),
              read_tensors(),
              /*hwc=*/argc > 1};
    answer([&] { run(call); });
  }
}
