// One IPluginV3 and one creator serve every operator. Only `enqueue` calls CUDA, so engines can be
// built on a machine with no GPU.
#include "plugin.h"

#include "fields.h"
#include "sample_boxes.h"
#include "tensors.h"

namespace roideploy::trt {
namespace {

using namespace nvinfer1;

constexpr const char* kPluginVersion = "1";

// Every other tactic is a variant's number. A builder that times nothing, as TensorRT-RTX's, takes
// the first tactic and refuses 0 as one, so the rule has a number of its own and comes first.
constexpr int32_t kRuleTactic = 1000;

std::vector<int32_t> tactics_of(const Operator& op) {
  std::vector<int32_t> tactics;
  for (int32_t n = 1; roideploy_variant_name(op.get(), n); ++n) tactics.push_back(n);
  if (!tactics.empty()) tactics.insert(tactics.begin(), kRuleTactic);
  return tactics;
}

// Returns 0, or logs the error and returns -1.
template <class Fn>
int32_t guarded(const Fn& fn) noexcept {
  try {
    fn();
    return 0;
  } catch (const std::exception& fault) {
    if (ILogger* log = logger()) log->log(ILogger::Severity::kERROR, fault.what());
    return -1;
  }
}

// On the stack, since `enqueue` fills it at each call.
struct Inputs {
  RoideployTensor tensors[ROIDEPLOY_MAX_INPUTS];
  size_t count;

  // A count that is too large is refused before any tensor is read.
  template <class Fn>
  Inputs(int32_t given, const Fn& describe) : count(size_t(given)) {
    for (int i = 0; i < std::min(given, ROIDEPLOY_MAX_INPUTS); ++i) tensors[i] = describe(i);
  }
};

class Plugin final : public IPluginV3,
                     public IPluginV3OneCore,
                     public IPluginV3OneBuild,
                     public IPluginV3OneRuntime {
 public:
  Plugin(const RoideployDescription& description, const std::vector<Attribute>& attributes,
         bool preferred_workspace, bool building)
      : description_(description),
        attributes_(attributes),
        preferred_workspace_(preferred_workspace),
        building_(building),
        op_(create(description, attributes)),
        stored_(description, attributes, preferred_workspace),
        tactics_(tactics_of(op_)),
        timing_id_(std::string(description.name) + " " + stored_.text()) {}

  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }

  IPluginV3* clone() noexcept override {
    Plugin* copy = nullptr;
    guarded([&] {
      copy = new Plugin(description_, attributes_, preferred_workspace_, building_);
      copy->input_count_ = input_count_;
      copy->variant_ = variant_;
    });
    return copy;
  }

  const AsciiChar* getPluginName() const noexcept override { return description_.name; }
  const AsciiChar* getPluginVersion() const noexcept override { return kPluginVersion; }
  const AsciiChar* getPluginNamespace() const noexcept override { return kDomain; }

  // ---- Building ----

  int32_t getNbOutputs() const noexcept override { return 1; }

  int32_t getOutputDataTypes(DataType* outputs, int32_t, const DataType* inputs,
                             int32_t count) const noexcept override {
    return guarded([&] {
      const auto typed = [&](int i) {
        return RoideployTensor{nullptr, element_type(inputs[i]), -1, {}, {}};
      };
      outputs[0] = data_type(infer({count, typed}).type);
    });
  }

  int32_t getOutputShapes(const DimsExprs* inputs, int32_t count, const DimsExprs*, int32_t,
                          DimsExprs* outputs, int32_t, IExprBuilder& builder) noexcept override {
    return guarded([&] {
      const auto shaped = [&](int i) {
        RoideployTensor tensor{nullptr, ROIDEPLOY_UNKNOWN_TYPE, inputs[i].nbDims, {}, {}};
        for (int axis = 0; axis < std::min(tensor.rank, ROIDEPLOY_MAX_RANK); ++axis) {
          tensor.shape[axis] =
              inputs[i].d[axis]->isConstant() ? inputs[i].d[axis]->getConstantValue() : -1;
        }
        return tensor;
      };
      infer({count, shaped});
      RoideployShape rule;
      roideploy_output_shape(op_.get(), &rule);
      outputs[0].nbDims = rule.rank;
      for (int i = 0; i < rule.rank; ++i) {
        const RoideployAxis& axis = rule.axes[i];
        const IDimensionExpr* length = builder.constant(axis.value);
        if (axis.input >= 0) {
          const IDimensionExpr* source = inputs[axis.input].d[axis.axis];
          for (int n = 1; n < axis.count; ++n) {
            const IDimensionExpr& factor = *inputs[axis.input].d[axis.axis + n];
            source = builder.operation(DimensionOperation::kPROD, *source, factor);
          }
          length = axis.value == 1
                       ? source
                       : builder.operation(DimensionOperation::kFLOOR_DIV, *source, *length);
        }
        outputs[0].d[i] = length;
      }
    });
  }

  // Only the descriptors up to `position` are valid. The first map decides for all that follow it.
  bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc* tensors,
                                 int32_t count, int32_t) noexcept override {
    const PluginTensorDesc* map = nullptr;
    for (int i = std::min(position, count - 1); i >= 0; --i) {
      if (input_role(description_, size_t(i)) == ROIDEPLOY_ROLE_FEATURES) map = &tensors[i].desc;
    }
    const PluginTensorDesc& desc = tensors[position].desc;
    const int role =
        position < count ? input_role(description_, size_t(position)) : description_.output_role;
    if (map == &desc) {
      const bool floating = desc.type == DataType::kFLOAT || desc.type == DataType::kHALF ||
                            desc.type == DataType::kBF16;
      return floating && (desc.format == TensorFormat::kLINEAR ||
                          (description_.takes_maps && desc.format == channels_last(desc.type)));
    }
    return element_type(desc.type) ==
               role_type(role, map ? element_type(map->type) : ROIDEPLOY_FLOAT32) &&
           desc.format == (role == ROIDEPLOY_ROLE_FEATURES ? map->format : TensorFormat::kLINEAR);
  }

  int32_t configurePlugin(const DynamicPluginTensorDesc* inputs, int32_t count,
                          const DynamicPluginTensorDesc*, int32_t) noexcept override {
    input_count_ = count;
    return guarded(
        [&] { infer({count, [&](int i) { return view(inputs[i].desc, inputs[i].desc.dims); }}); });
  }

  size_t getWorkspaceSize(const DynamicPluginTensorDesc* inputs, int32_t count,
                          const DynamicPluginTensorDesc*, int32_t) const noexcept override {
    size_t bytes = 0;
    guarded([&] {
      const Inputs largest(count, [&](int i) { return view(inputs[i].desc, inputs[i].max); });
      bytes = workspace(largest);
      if (is_timed()) bytes += SampleBoxes::room(description_, largest.tensors, largest.count);
    });
    return bytes;
  }

  int32_t getNbTactics() noexcept override { return int32_t(tactics_.size()); }

  int32_t getValidTactics(int32_t* tactics, int32_t count) noexcept override {
    std::copy_n(tactics_.begin(), std::clamp(count, 0, getNbTactics()), tactics);
    return 0;
  }

  const char* getTimingCacheID() noexcept override { return timing_id_.c_str(); }

  // ---- Running ----

  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override {
    return stored_.collection();
  }

  int32_t setTactic(int32_t tactic) noexcept override {
    variant_ = tactic == kRuleTactic ? 0 : tactic;
    return 0;
  }

  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t count, const PluginTensorDesc*,
                        int32_t) noexcept override {
    input_count_ = count;
    return guarded([&] {
      const Inputs given(count, [&](int i) { return view(inputs[i], inputs[i].dims); });
      infer(given);
      if (is_timed()) samples_ = SampleBoxes(description_, attributes_, given.tensors, given.count);
    });
  }

  int32_t enqueue(const PluginTensorDesc* input_descs, const PluginTensorDesc* output_descs,
                  const void* const* inputs, void* const* outputs, void* scratch,
                  cudaStream_t stream) noexcept override {
    return guarded([&] {
      const Inputs given(input_count_, [&](int i) {
        return view(input_descs[i], input_descs[i].dims, inputs[i]);
      });
      const RoideployTensor output = view(output_descs[0], output_descs[0].dims, outputs[0]);
      if (samples_.bytes() == 0 || !scratch ||
          !upload(scratch, samples_.data(), samples_.bytes(), stream)) {
        return forward(variant_, given, output, scratch, stream);
      }
      // The tactic is timed on the samples. The rule then pools the given boxes, at the same cost
      // for every tactic, since a builder that calibrates or folds constants uses the output.
      Inputs sampled = given;
      SampleBoxes::point(description_, sampled.tensors, sampled.count, scratch);
      void* const rest = static_cast<char*>(scratch) + samples_.bytes();
      forward(variant_, sampled, output, rest, stream);
      forward(0, given, output, rest, stream);
    });
  }

 private:
  bool is_timed() const { return building_ && !tactics_.empty(); }

  void forward(int32_t variant, const Inputs& inputs, const RoideployTensor& output, void* scratch,
               cudaStream_t stream) const {
    const RoideployContext context{ROIDEPLOY_CUDA, 0,       nullptr,          nullptr,
                                   stream,         scratch, workspace(inputs)};
    call(roideploy_forward_variant, op_.get(), variant, inputs.tensors, inputs.count, &output,
         &context);
  }

  RoideployTensor infer(const Inputs& inputs) const {
    RoideployTensor output;
    call(roideploy_infer, op_.get(), inputs.tensors, inputs.count, &output);
    return output;
  }

  size_t workspace(const Inputs& inputs) const {
    size_t bytes = 0;
    call(preferred_workspace_ ? roideploy_preferred_workspace : roideploy_workspace, op_.get(),
         inputs.tensors, inputs.count, &bytes);
    return bytes;
  }

  const RoideployDescription& description_;
  const std::vector<Attribute> attributes_;
  const bool preferred_workspace_;
  const bool building_;
  const Operator op_;
  const Fields stored_;
  const std::vector<int32_t> tactics_;
  const std::string timing_id_;
  SampleBoxes samples_;
  int32_t variant_ = 0;
  int32_t input_count_ = 0;  // `enqueue` is not told, but `onShapeChange` always comes before it
};

class Creator final : public IPluginCreatorV3One {
 public:
  explicit Creator(const RoideployDescription& description)
      : description_(description), names_(description) {}

  const AsciiChar* getPluginName() const noexcept override { return description_.name; }
  const AsciiChar* getPluginVersion() const noexcept override { return kPluginVersion; }
  const AsciiChar* getPluginNamespace() const noexcept override { return kDomain; }
  const PluginFieldCollection* getFieldNames() noexcept override { return names_.collection(); }

  IPluginV3* createPlugin(const AsciiChar*, const PluginFieldCollection* fields,
                          TensorRTPhase phase) noexcept override {
    Plugin* plugin = nullptr;
    guarded([&] {
      const bool stored = phase == TensorRTPhase::kRUNTIME;
      plugin = new Plugin(description_, read_fields(description_, fields, stored),
                          has_preferred_workspace(description_, fields, stored), !stored);
    });
    return plugin;
  }

 private:
  const RoideployDescription& description_;
  const Fields names_;
};

}  // namespace

const std::vector<IPluginCreatorInterface*>& creators() {
  static const auto& all = *[] {
    auto* made = new std::vector<IPluginCreatorInterface*>;
    for (size_t i = 0; const RoideployDescription* description = roideploy_describe(i); ++i) {
      if (runs_on_cuda(*description)) made->push_back(new Creator(*description));
    }
    return made;
  }();
  return all;
}

}  // namespace roideploy::trt
