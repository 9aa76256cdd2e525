// Speaks driver.cc's protocol, but runs each call through the TensorRT plugin, in the order in
// which TensorRT's runtime would. The builder never calls that half. The kernels run on the host.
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
Owned parse(IPluginCreatorV3One& creator, const std::vector<Attribute>& attributes) {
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
  Owned plugin(creator.createPlugin("node", &collection, TensorRTPhase::kBUILD));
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

void run(size_t index, const std::vector<Attribute>& attributes, const Tensors& inputs, bool hwc) {
  const RoideployDescription& description = *roideploy_describe(index);
  auto& creator = *static_cast<IPluginCreatorV3One*>(creators()[index]);
  const int count = int(inputs.views.size());
  Owned built(parse(creator, attributes)->clone());

  RoideployTensor shape;
  call(roideploy_infer, create(description, attributes).get(), inputs.views.data(), size_t(count),
       &shape);
  const Tensors output = allocate(shape);
  std::vector<PluginTensorDesc> descs;
  std::vector<DynamicPluginTensorDesc> ranges;
  std::vector<const void*> data;
  for (const RoideployTensor& tensor : inputs.views) {
    descs.push_back(
        describe(tensor, hwc && input_role(description, data.size()) == ROIDEPLOY_ROLE_FEATURES));
    data.push_back(tensor.data);
  }
  descs.push_back(describe(shape, false));
  for (const auto& desc : descs) ranges.push_back({desc, desc.dims, desc.dims, desc.dims});

  auto& build = capability<IPluginV3OneBuild>(built, PluginCapabilityType::kBUILD);
  last_error.text = "a format was refused";
  for (int i = 0; i <= count; ++i)
    expect(build.supportsFormatCombination(i, ranges.data(), count, 1));
  expect(build.configurePlugin(ranges.data(), count, &ranges.back(), 1) == 0);
  std::vector<char> workspace(build.getWorkspaceSize(ranges.data(), count, &ranges.back(), 1));

  const auto* stored =
      capability<IPluginV3OneRuntime>(built, PluginCapabilityType::kRUNTIME).getFieldsToSerialize();
  Owned loaded(creator.createPlugin("node", stored, TensorRTPhase::kRUNTIME));
  expect(loaded != nullptr);
  built.reset();
  const Owned attached(capability<IPluginV3OneRuntime>(loaded, PluginCapabilityType::kRUNTIME)
                           .attachToContext(nullptr));
  loaded.reset();
  auto& runtime = capability<IPluginV3OneRuntime>(attached, PluginCapabilityType::kRUNTIME);
  expect(runtime.setTactic(0) == 0);
  expect(runtime.onShapeChange(descs.data(), count, &descs.back(), 1) == 0);
  expect(runtime.enqueue(descs.data(), &descs.back(), data.data(), &output.views[0].data,
                         workspace.data(), nullptr) == 0);
  write_results(output);
}

}  // namespace

ILogger* roideploy::trt::logger() noexcept { return &last_error; }

int main(int argc, char**) {
  write_text("tensorrt");
  std::fflush(stdout);
  for (;;) {
    const std::string name = read_text();
    const std::vector<Attribute> attributes = read_attributes();
    for (int unused = 0; unused < 3; ++unused) read_int();
    const Tensors inputs = read_tensors();
    for (int unused = 0; unused < 2; ++unused) read_tensors();
    size_t index = 0;
    while (name != roideploy_describe(index)->name) ++index;
    answer([&] { run(index, attributes, inputs, /*hwc=*/argc > 1); });
  }
}
