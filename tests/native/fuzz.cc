// A libFuzzer target over the C API and the TensorRT field parser. Most inputs make calls that are
// nearly valid, since those reach the kernels. Some also run the CUDA kernels on the host, and the
// two must agree.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "../../plugins/common/operator.h"
#ifdef ROIDEPLOY_FUZZ_FIELDS
#include "../../plugins/trt/fields.h"
#endif

namespace {

using namespace roideploy::plugin;

constexpr int64_t kMostElements = 1 << 15;
constexpr int kElements[] = {ROIDEPLOY_FLOAT32, ROIDEPLOY_FLOAT32, ROIDEPLOY_FLOAT16,
                             ROIDEPLOY_BFLOAT16, ROIDEPLOY_FLOAT64};

class Bytes {
 public:
  Bytes(const uint8_t* data, size_t size) : data_(data), end_(data + size) {}

  int below(int limit) { return (data_ < end_ ? *data_++ : 0) % limit; }
  bool rarely() { return below(64) == 63; }

  template <class T>
  T raw() {
    uint8_t bytes[sizeof(T)];
    for (uint8_t& byte : bytes) byte = uint8_t(below(256));
    T value;
    std::memcpy(&value, bytes, sizeof value);
    return value;
  }

  float number() {
    constexpr float kEdges[] = {0,           -0.0f,         -1,          0.5f,  1e-40f, 8388608,
                                -16777216,   2147483648.0f, 1e9f,        -1e9f, 3e38f,  -3e38f,
                                0.78539816f, 1.57079633f,   -3.14159265f};
    const int kind = below(16);
    if (kind == 15) return raw<float>();
    return kind == 14 ? kEdges[below(int(std::size(kEdges)))]
                      : float(below(256) - 32) / float(1 << kind % 7);
  }

 private:
  const uint8_t *data_, *end_;
};

int usual_integer(Bytes& bytes, const std::string& name) {
  const auto starts = [&](const char* prefix) { return name.find(prefix) == 0; };
  if (name == "aligned" || name == "clockwise" || name == "channels_last" || name == "bgr")
    return bytes.below(2);
  if (name == "channels" || name == "first_channel") {
    const int step = 1 << bytes.below(4);  // some are whole vectors
    return (bytes.below(5) + (name == "channels")) * step;
  }
  if (starts("kernel_") || starts("stride_") || starts("dilation_")) return 1 + bytes.below(4);
  return bytes.below(6) + !(starts("pad_") || name == "sampling_ratio");
}

std::vector<Attribute> make_attributes(Bytes& bytes, const RoideployDescription& description,
                                       int levels) {
  std::vector<Attribute> attributes;
  for (size_t i = 0; i < description.parameter_count; ++i) {
    const RoideployAttribute& parameter = description.parameters[i].attribute;
    Attribute a{parameter.name, bytes.rarely() ? bytes.below(5) : parameter.kind};
    a.integer =
        bytes.rarely() ? bytes.raw<int64_t>() >> bytes.below(64) : usual_integer(bytes, a.name);
    a.text = bytes.below(2)   ? (parameter.text ? parameter.text : "")
             : bytes.below(2) ? "max"
                              : "nearest";
    constexpr const char* kResizes[] = {"pytorch", "rounded", "opencv", "pillow"};
    if (a.name == "resize") a.text = kResizes[bytes.below(4)];
    constexpr const char* kDecays[] = {"linear", "gaussian", "naive"};
    if (a.name == "method") a.text = kDecays[bytes.below(3)];
    const int count = a.kind != ROIDEPLOY_FLOATS ? 1
                      : bytes.rarely()           ? bytes.below(10)
                                                 : levels - (a.name == "level_areas");
    for (int n = 0; n < count; ++n)
      a.numbers.push_back(bytes.below(8) == 7 ? bytes.number()
                                              : float(n + 1) * float(1 + bytes.below(4)) / 4);
    if (!bytes.rarely()) attributes.push_back(a);
  }
  return attributes;
}

// A tensor in an allocation of exactly its own size.
struct Owned {
  RoideployTensor view;
  std::vector<char> memory;

  size_t element() const {
    if (view.type == ROIDEPLOY_UINT8 || view.type == ROIDEPLOY_UINT16) return size_t(view.type) / 2;
    return view.type == ROIDEPLOY_FLOAT64 ? 8 : view.type >= ROIDEPLOY_FLOAT16 ? 2 : 4;
  }
  size_t count() const { return memory.size() / element(); }

  Owned(RoideployTensor shape, bool channels_last) : view(shape) {
    roideploy_set_dense_strides(&view);
    if (channels_last && view.rank == 4) {
      view.strides[2] = view.shape[3] * (view.strides[3] = view.shape[1]);
      view.strides[1] = 1;
    }
    double elements = 1;
    for (int axis = 0; axis < view.rank; ++axis) elements *= double(view.shape[axis]);
    if (elements > kMostElements) throw Failure("too large to be quick");
    memory.resize(size_t(elements) * element());
    view.data = memory.data();
  }

  void set(size_t at, float value) {
    if (view.type == ROIDEPLOY_FLOAT64) static_cast<double*>(view.data)[at] = value;
    if (view.type == ROIDEPLOY_FLOAT32) static_cast<float*>(view.data)[at] = value;
    if (view.type == ROIDEPLOY_INT32)
      static_cast<int32_t*>(view.data)[at] = std::fabs(value) < 1e9f ? int(value) : INT32_MIN;
    if (element() == 1) memory[at] = char(int(value));
    if (element() != 2) return;
    uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    static_cast<uint16_t*>(view.data)[at] = uint16_t(bits >> 16);
  }
};

RoideployTensor rarely_spoilt(Bytes& bytes, RoideployTensor t) {
  if (bytes.rarely()) t.shape[bytes.below(std::max(t.rank, 4))] = bytes.below(9);
  if (bytes.rarely()) t.rank = bytes.below(ROIDEPLOY_MAX_RANK + 1);
  if (bytes.rarely()) t.type = kElements[bytes.below(5)];
  return t;
}

float feature(size_t at) { return float(at * 7 % 13) / 8 - 0.75f; }

std::vector<Owned> make_inputs(Bytes& bytes, const RoideployDescription& description,
                               const RoideployShape& rule, int levels) {
  const bool quantized = has_input(description, ROIDEPLOY_ROLE_QUANTIZED);
  const bool pooling = quantized || has_input(description, ROIDEPLOY_ROLE_FEATURES);
  const bool hwc = bytes.below(2);
  const int element = pooling && !quantized ? kElements[bytes.below(5)] : ROIDEPLOY_FLOAT32;
  const int64_t images = 1 + bytes.below(2), boxes = bytes.below(pooling ? 6 : 70);
  const int64_t channels = (1 + bytes.below(20)) * (pooling && !quantized ? rule.axes[1].value : 1);
  const std::string name = description.name;
  const bool rotated = name.find("Rotated") != std::string::npos;
  const int columns = (pooling && name != "CropAndResize" ? 5 : 4) + rotated;
  const int arity = description.inputs[description.input_count - 1].arity;
  const size_t count = description.input_count + size_t(arity == ROIDEPLOY_VARIADIC ? levels : 1) -
                       1 - size_t(arity == ROIDEPLOY_OPTIONAL && bytes.below(2));

  std::vector<Owned> inputs;
  for (size_t i = 0; i < count; ++i) {
    const int role = input_role(description, i);
    RoideployTensor t{nullptr,
                      element == ROIDEPLOY_FLOAT64 && role != ROIDEPLOY_ROLE_INDICES
                          ? element
                          : role_type(role, element),
                      4,
                      {},
                      {}};
    const auto shape = [&](std::initializer_list<int64_t> axes) {
      t.rank = int(std::copy(axes.begin(), axes.end(), t.shape) - t.shape);
    };
    if (name == "LiveRows")
      shape({boxes * (1 + bytes.below(9)), 1 + bytes.below(6)});
    else if (!pooling)
      i == 0 ? shape({images, boxes, columns}) : shape({images, boxes});
    else if (role == ROIDEPLOY_ROLE_FEATURES)
      shape({images, channels, 1 + bytes.below(24), 1 + bytes.below(70)});
    else if (role == ROIDEPLOY_ROLE_QUANTIZED)
      shape({images, 1 + bytes.below(9), 1 + bytes.below(9), 5 * channels});
    else if (role == ROIDEPLOY_ROLE_VALUES && name == "DeformRoIPool")
      shape({boxes, 2, rule.axes[2].value, rule.axes[3].value});
    else if (role == ROIDEPLOY_ROLE_VALUES)
      shape(
          {boxes + bytes.below(2), 2 + 2 * bytes.below(2), 1 + bytes.below(4), 1 + bytes.below(4)});
    else
      role == ROIDEPLOY_ROLE_INDICES ? shape({boxes}) : shape({boxes, columns});

    Owned& tensor = inputs.emplace_back(rarely_spoilt(bytes, t), hwc);
    for (size_t at = 0; at < tensor.count(); ++at) {
      const bool index =
          role == ROIDEPLOY_ROLE_INDICES || (pooling && role == ROIDEPLOY_ROLE_COORDINATES &&
                                             columns > 4 && at % size_t(columns) == 0);
      if (role == ROIDEPLOY_ROLE_FEATURES || role == ROIDEPLOY_ROLE_QUANTIZED)
        tensor.set(at, feature(at));
      else
        tensor.set(at, index && !bytes.rarely() ? float((bytes.below(8) + 1) % int(images + 1) - 1)
                                                : bytes.number());
    }
  }
  return inputs;
}

// The features, the offsets and perhaps the mask of DeformIm2Col.
std::vector<Owned> make_deform_inputs(Bytes& bytes, const std::vector<Attribute>& attributes) {
  const auto value = [&](const std::string& name, int64_t otherwise) {
    for (const Attribute& a : attributes) {
      if (a.name == name) return a.integer;
    }
    return otherwise;
  };
  const auto outputs = [&](int64_t cells, const std::string& side, const char* before,
                           const char* after) {
    const int64_t reach = (value("kernel_" + side, 1) - 1) * value("dilation_" + side, 1) + 1;
    const int64_t room = cells + value(before, 0) + value(after, 0) - reach;
    return std::max<int64_t>(room, 0) / value("stride_" + side, 1) + 1;
  };
  const int64_t images = 1 + bytes.below(2), groups = 1 + bytes.below(3);
  const int64_t needed = value("first_channel", 0) + value("channels", 1);
  const int64_t channels = ((needed + groups - 1) / groups + bytes.below(4) / 3) * groups;
  const int64_t height = 1 + bytes.below(10), width = 1 + bytes.below(20);
  const int64_t planes = groups * value("kernel_height", 1) * value("kernel_width", 1);
  const int64_t rows = outputs(height, "height", "pad_top", "pad_bottom");
  const int64_t columns = outputs(width, "width", "pad_left", "pad_right");
  const int element = kElements[bytes.below(5)];
  const RoideployTensor shapes[] = {{nullptr, element, 4, {images, channels, height, width}, {}},
                                    {nullptr, element, 4, {images, 2 * planes, rows, columns}, {}},
                                    {nullptr, element, 4, {images, planes, rows, columns}, {}}};

  // The offsets outnumber the bytes, so they repeat.
  float offsets[61];
  constexpr float kNotFinite[] = {NAN, INFINITY, -INFINITY};
  for (float& offset : offsets)
    offset = bytes.rarely() ? kNotFinite[bytes.below(3)] : bytes.number();
  std::vector<Owned> inputs;
  for (int i = 0, count = 2 + bytes.below(2); i < count; ++i) {
    const RoideployTensor shape = rarely_spoilt(bytes, shapes[i]);
    Owned& tensor = inputs.emplace_back(shape, bytes.below(2));
    for (size_t at = 0; at < tensor.count(); ++at)
      tensor.set(at, i == 1 ? offsets[at % std::size(offsets)] : feature(at));
  }
  return inputs;
}

// The photos of PrepareImages, and the empty tensors that hold its sizes.
std::vector<Owned> make_photo_inputs(Bytes& bytes, int64_t channels) {
  constexpr int kSamples[] = {ROIDEPLOY_UINT8, ROIDEPLOY_UINT16, ROIDEPLOY_FLOAT32};
  const auto side = [&] { return int64_t(1 + bytes.below(bytes.below(2) ? 90 : 9)); };
  const int64_t height = side(), width = side(), border = bytes.below(3), pad = bytes.below(4);
  const RoideployTensor shapes[] = {
      {nullptr,
       kSamples[bytes.below(3)],
       4,
       {bytes.below(3), side(), side(), bytes.below(4) ? channels : 1},
       {}},
      {nullptr,
       kElements[bytes.below(5)],
       4,
       {0, channels, height + border + pad, width + border},
       {}},
      {nullptr, ROIDEPLOY_INT32, 3, {0, height, width}, {}},
      {nullptr, ROIDEPLOY_INT32, 3, {0, height + border, width + border}, {}}};
  std::vector<Owned> inputs;
  for (int i = 0, count = 3 + bytes.below(2); i < count; ++i) {
    const RoideployTensor shape = rarely_spoilt(bytes, shapes[i]);
    inputs.emplace_back(shape, bytes.below(4) == 3);
  }
  const float step = bytes.below(2) ? 1 : 1.25f;
  for (size_t at = 0; at < inputs[0].count(); ++at) inputs[0].set(at, float(at * 37 % 256) * step);
  return inputs;
}

// The heat maps of FindKeypoints, and boxes that are either refused or quick to search.
std::vector<Owned> make_keypoint_inputs(Bytes& bytes) {
  const int64_t rows = bytes.below(4);
  const RoideployTensor shapes[] = {
      {nullptr,
       kElements[bytes.below(5)],
       4,
       {rows, bytes.below(4), 1 + bytes.below(20), 1 + bytes.below(40)},
       {}},
      {nullptr, ROIDEPLOY_FLOAT32, 2, {rows, 5}, {}}};
  std::vector<Owned> inputs;
  for (const RoideployTensor& shape : shapes) {
    const RoideployTensor spoilt = rarely_spoilt(bytes, shape);
    inputs.emplace_back(spoilt, bytes.below(2));
  }
  for (size_t at = 0; at < inputs[1].count(); ++at) {
    const float number = bytes.number();
    inputs[1].set(at, std::fabs(number) > 300 && std::fabs(number) < 1e8f ? 300 : number);
  }
  float heights[31];
  for (float& height : heights)
    height = bytes.rarely() ? bytes.number() : feature(size_t(bytes.below(13)));
  for (size_t at = 0; at < inputs[0].count(); ++at)
    inputs[0].set(at, heights[at % std::size(heights)]);
  return inputs;
}

// The inputs of MultiScaleDeformableAttention. Now and then its levels do not add up.
std::vector<Owned> make_attention_inputs(Bytes& bytes, int64_t levels) {
  std::vector<int32_t> sides(size_t(2 * levels));
  for (int32_t& side : sides) side = 1 + bytes.below(7);
  int64_t cells = 0;
  for (size_t at = 0; at < sides.size(); at += 2) cells += sides[at] * sides[at + 1];
  for (int32_t& side : sides) {
    if (bytes.rarely()) side = bytes.raw<int32_t>() >> bytes.below(32);
  }
  const int64_t images = 1 + bytes.below(2), queries = bytes.below(5), heads = 1 + bytes.below(3);
  const int64_t channels = (1 + bytes.below(5)) << bytes.below(5), points = bytes.below(6);
  const int element = kElements[bytes.below(5)];
  const int real = element == ROIDEPLOY_FLOAT64 ? element : ROIDEPLOY_FLOAT32;
  const RoideployTensor shapes[] = {
      {nullptr, element, 4, {images, cells, heads, channels}, {}},
      {nullptr, ROIDEPLOY_INT32, 2, {levels, 2}, {}},
      {nullptr, real, 6, {images, queries, heads, levels, points, 2}, {}},
      {nullptr, element, 5, {images, queries, heads, levels, points}, {}}};
  std::vector<Owned> inputs;
  for (const RoideployTensor& shape : shapes) {
    const RoideployTensor spoilt = rarely_spoilt(bytes, shape);
    inputs.emplace_back(spoilt, bytes.below(4) == 3);
  }
  for (Owned* tensor : {&inputs[0], &inputs[3]}) {
    for (size_t at = 0; at < tensor->count(); ++at) tensor->set(at, feature(at));
  }
  std::copy_n(reinterpret_cast<const char*>(sides.data()),
              std::min(inputs[1].memory.size(), sides.size() * 4), inputs[1].memory.begin());
  float locations[61];
  constexpr float kNotFinite[] = {NAN, INFINITY, -INFINITY};
  for (float& location : locations) {
    location = bytes.rarely()   ? kNotFinite[bytes.below(3)]
               : bytes.below(4) ? float(bytes.below(256) - 32) / 192
                                : bytes.number();
  }
  for (size_t at = 0; at < inputs[2].count(); ++at)
    inputs[2].set(at, locations[at % std::size(locations)]);
  return inputs;
}

void expect_close(const Owned& cpu, const Owned& cuda) {
  if (cpu.view.type == ROIDEPLOY_INT32 && cpu.memory != cuda.memory) std::abort();
  for (size_t at = 0; cpu.view.type == ROIDEPLOY_FLOAT32 && at < cpu.count(); ++at) {
    const float a = static_cast<float*>(cpu.view.data)[at],
                b = static_cast<float*>(cuda.view.data)[at];
    if (std::isnan(a) != std::isnan(b) || std::fabs(a - b) > 5e-3f + 1e-5f * std::fabs(a)) {
      std::fprintf(stderr, "element %zu is %.9g on the CPU, and %.9g on CUDA\n", at, a, b);
      std::abort();
    }
  }
}

void fuzz_call(Bytes& bytes, const RoideployDescription& description) {
  const int levels = 1 + bytes.below(has_input(description, ROIDEPLOY_ROLE_PIXELS) ? 6 : 3);
  const bool also_cuda = bytes.below(8) == 7,
             backward = bytes.below(description.has_backward ? 2 : 8) == 1;
  const std::vector<Attribute> attributes = make_attributes(bytes, description, levels);
  const Operator op = create(description, attributes);
  int64_t samples = 1;
  for (const Attribute& a : attributes) {
    if (a.name.find("sampl") == 0 && a.integer > 0) samples = a.integer * a.integer;
  }
  RoideployShape rule;
  roideploy_output_shape(op.get(), &rule);
  const std::string name = description.name;
  const std::vector<Owned> inputs =
      name == "DeformIm2Col"                    ? make_deform_inputs(bytes, attributes)
      : name == "PrepareImages"                 ? make_photo_inputs(bytes, rule.axes[1].value)
      : name == "FindKeypoints"                 ? make_keypoint_inputs(bytes)
      : name == "MultiScaleDeformableAttention" ? make_attention_inputs(bytes, levels)
                                                : make_inputs(bytes, description, rule, levels);
  std::vector<RoideployTensor> views, targets;
  for (const Owned& input : inputs) views.push_back(input.view);

  RoideployTensor shape;
  RoideployContext context{};
  call(roideploy_infer, op.get(), views.data(), views.size(), &shape);
  const Owned output(shape, false), other(shape, false);
  if (int64_t(output.count()) * samples > 64 * kMostElements) return;
  const int variant = also_cuda ? bytes.below(6) : 0;
  call(variant % 2 ? roideploy_preferred_workspace : roideploy_workspace, op.get(), views.data(),
       views.size(), &context.workspace_bytes);
  std::vector<char> workspace(context.workspace_bytes);
  context.workspace = workspace.data();
  std::vector<Owned> gradients;
  for (RoideployTensor like : views) {
    like.type = like.type == ROIDEPLOY_FLOAT64 ? like.type : ROIDEPLOY_FLOAT32;
    targets.push_back(gradients.emplace_back(like, bytes.below(2)).view);
  }
  const auto run = [&](int device, const Owned& result) {
    context.device = device;
    call(roideploy_forward_variant, op.get(), variant, views.data(), views.size(), &result.view,
         &context);
    if (backward)
      call(roideploy_backward, op.get(), views.data(), views.size(), &result.view, targets.data(),
           &context);
  };
  if (also_cuda) run(ROIDEPLOY_CUDA, other);  // first, since it also takes bad rows
  run(ROIDEPLOY_CPU, output);
  if (also_cuda) expect_close(output, other);
}

// The runs must be those of the pixels.
void fuzz_masks(Bytes& bytes) {
  RoideployMasks masks{
      nullptr,          nullptr,          nullptr,        1,   bytes.below(20), bytes.below(20),
      bytes.below(120), bytes.below(120), bytes.below(2), 0.5f};
  if (bytes.below(4) == 3) masks.threshold = bytes.number();
  float box[4];
  int32_t whole_box[4];
  for (float& edge : box) edge = bytes.number();
  for (int32_t& edge : whole_box)
    edge = bytes.rarely() ? bytes.raw<int32_t>() : bytes.below(200) - 40;
  if (bytes.below(2)) masks.mask_boxes = whole_box;
  std::vector<float> cells(size_t(masks.rows * masks.columns));
  for (float& cell : cells) cell = bytes.rarely() ? bytes.number() : float(bytes.below(5)) / 4;
  masks.cells = cells.data();
  masks.boxes = box;

  const RoideployContext context{};
  const size_t area = size_t(masks.height * masks.width);
  std::vector<float> probabilities(area);
  std::vector<uint8_t> inside(area), levels(area);
  call(roideploy_paste_masks, &masks, ROIDEPLOY_PROBABILITY, probabilities.data(), &context);
  call(roideploy_paste_masks, &masks, ROIDEPLOY_LEVEL, levels.data(), &context);
  call(roideploy_paste_masks, &masks, ROIDEPLOY_INSIDE, inside.data(), &context);
  const RoideployRuns* runs = nullptr;
  call(roideploy_encode_masks, &masks, &runs, &context);
  size_t place = 0;
  for (size_t run = 0; run < runs->count; ++run) {
    for (int64_t left = runs->lengths[run]; left > 0; --left, ++place) {
      const size_t x = place / size_t(masks.height), y = place % size_t(masks.height);
      if (inside.at(y * size_t(masks.width) + x) != run % 2) std::abort();
    }
  }
  if (place != area) std::abort();
  roideploy_free_runs(runs);
}

#ifdef ROIDEPLOY_FUZZ_FIELDS
// Whatever makes an operator must also be stored, and read back.
void fuzz_fields(Bytes& bytes, const RoideployDescription& description) {
  using namespace roideploy::trt;
  using Type = nvinfer1::PluginFieldType;
  constexpr std::pair<Type, int> kTypes[] = {{Type::kINT32, 4},   {Type::kFLOAT32, 4},
                                             {Type::kCHAR, 1},    {Type::kINT64, 8},
                                             {Type::kFLOAT64, 8}, {Type::kINT8, 1}};
  std::vector<nvinfer1::PluginField> fields;
  std::vector<std::vector<uint8_t>> memory;
  for (int left = bytes.below(9); left > 0; --left) {
    const size_t which = size_t(bytes.below(int(description.parameter_count) + 2));
    const char* name = which < description.parameter_count
                           ? description.parameters[which].attribute.name
                       : which % 2 ? "format_version"
                                   : nullptr;
    const auto [type, size] = kTypes[bytes.below(6)];
    const int length = bytes.below(4) ? 1 : bytes.below(11) - 1;
    for (uint8_t& byte : memory.emplace_back(std::max(length, 0) * size))
      byte = uint8_t(bytes.below(256));
    fields.emplace_back(name, bytes.rarely() ? nullptr : memory.back().data(), type, length);
  }
  const nvinfer1::PluginFieldCollection collection{int(fields.size()), fields.data()};
  const std::vector<Attribute> attributes = read_fields(description, &collection, bytes.below(2));
  create(description, attributes);
  try {
    create(description,
           read_fields(description, Fields(description, attributes, true).collection(), true));
  } catch (const Failure&) {
    std::abort();
  }
}
#endif

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  size_t operators = 0;
  while (roideploy_describe(operators)) ++operators;
  Bytes bytes(data, size);
  const RoideployDescription& description =
      *roideploy_describe(size_t(bytes.below(int(operators))));
  try {
    if (const int kind = bytes.below(16); kind < 13) {
      fuzz_call(bytes, description);
    } else if (kind == 13) {
      fuzz_masks(bytes);
    } else {
#ifdef ROIDEPLOY_FUZZ_FIELDS
      fuzz_fields(bytes, description);
#endif
    }
  } catch (const Failure& failure) {
    if (failure.status != ROIDEPLOY_INVALID) std::abort();
  }
  return 0;
}
