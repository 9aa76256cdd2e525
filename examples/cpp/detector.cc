#include "detector.h"

#include <cmath>
#include <map>
#include <memory>
#include <stdexcept>

using namespace std::literals;
using nlohmann::json;

namespace {

json metadata_of(const Ort::Session& session, const char* key) {
  Ort::AllocatorWithDefaultOptions allocator;
  const auto text = session.GetModelMetadata().LookupCustomMetadataMapAllocated(key, allocator);
  return text ? json::parse(text.get()) : json();
}

std::vector<int64_t> shape_of(const Ort::Value& output) {
  return output.GetTensorTypeAndShapeInfo().GetShape();
}

// The `n`th row of an output [1, D, ...].
template <class T>
const T* row_of(const Ort::Value& output, int n) {
  const size_t size = output.GetTensorTypeAndShapeInfo().GetElementCount() / shape_of(output)[1];
  return output.GetTensorData<T>() + n * size;
}

// Lists within lists, for the axes from `axis` on. It moves `values` past what it reads.
json nested(const float*& values, const std::vector<int64_t>& shape, size_t axis) {
  if (axis == shape.size()) return *values++;
  json list = json::array();
  for (int64_t i = 0; i < shape[axis]; ++i) list.push_back(nested(values, shape, axis + 1));
  return list;
}

// COCO's run lengths of one mask: down each column of the photo in turn, from a run of zeros on.
std::vector<int64_t> run_lengths(const RoideployMasks& mask) {
  const RoideployContext on_this_thread{};
  const RoideployRuns* runs = nullptr;
  RoideployError error;
  if (roideploy_encode_masks(&mask, &runs, &on_this_thread, &error))
    throw std::runtime_error(error.message);
  const std::unique_ptr<const RoideployRuns, void (*)(const RoideployRuns*)> freed(
      runs, roideploy_free_runs);
  return {runs->lengths, runs->lengths + runs->count};
}

}  // namespace

Detector::Detector(const std::filesystem::path& model, const std::filesystem::path& library) {
  Ort::SessionOptions options;
  if (!library.empty()) options.RegisterCustomOpsLibrary(library.c_str());
  session_ = Ort::Session(environment_, model.c_str(), options);

  const json settings = metadata_of(session_, "roideploy.detector");
  if (!settings.is_object() || !settings.value("end_to_end", false)) {
    throw std::runtime_error(model.u8string() + " is not from `roideploy export --end-to-end`");
  }
  if (settings.at("framework") == "torchvision") {
    mask_rule_ = ROIDEPLOY_WHOLE_PIXELS;
    mask_threshold_ = std::nextafter(0.5f, 1.0f);
  } else {
    const float threshold = settings.at("mask_threshold");
    mask_threshold_ = threshold >= 0 ? threshold : 128.0f / 255;  // or else it gives bytes
  }
  loading_.is_opencv =
      settings.value("loader", settings.at("framework") == "mmdet" ? "opencv" : "") == "opencv"s;
  if (const json threshold = settings.value("score_threshold", json()); threshold.is_number()) {
    file_threshold_ = threshold;
  }
  if (const json rule = settings.value("exif", json("apply")); rule != "apply") {
    loading_.exif = rule == "ignore" ? Exif::kIgnore : Exif::kRefuse;
  }
  if (const json names = metadata_of(session_, "roideploy.class_names"); names.is_array()) {
    names.get_to(class_names_);
  }
  Ort::AllocatorWithDefaultOptions allocator;
  for (size_t i = 0; i < session_.GetOutputCount(); ++i) {
    output_names_.push_back(session_.GetOutputNameAllocated(i, allocator).get());
  }
}

json Detector::detect(const Photo& photo, float score_threshold) {
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const int64_t shape[] = {1, photo.height, photo.width, 3};
  auto* pixels = const_cast<uint8_t*>(photo.pixels.data());  // which ONNX Runtime only reads
  const char* input_names[] = {"image", "score_threshold"};
  const Ort::Value inputs[] = {
      Ort::Value::CreateTensor(memory, pixels, photo.pixels.size(), shape, 4),
      Ort::Value::CreateTensor(memory, &score_threshold, 1, nullptr, 0)};
  std::vector<const char*> names;
  for (const std::string& name : output_names_) names.push_back(name.c_str());
  // An optimiser may have made a constant of the threshold, so the loop below applies it too.
  const size_t given = session_.GetOverridableInitializerCount() ? 2 : 1;
  auto values =
      session_.Run(Ort::RunOptions(), input_names, inputs, given, names.data(), names.size());
  std::map<std::string, Ort::Value> outputs;
  for (size_t i = 0; i < names.size(); ++i) outputs.emplace(names[i], std::move(values[i]));

  json detections = json::array();
  for (int n = 0; n < *outputs.at("count").GetTensorData<int32_t>(); ++n) {
    if (score_threshold > 0 && *row_of<float>(outputs.at("scores"), n) < score_threshold) break;
    const size_t label = *row_of<int32_t>(outputs.at("labels"), n);
    json found = {{"label", label}};
    if (label < class_names_.size()) found["name"] = class_names_[label];
    for (const auto& [output, key] : {std::pair{"scores", "score"},
                                      {"boxes", "box"},
                                      {"corners", "corners"},
                                      {"keypoints", "keypoints"},
                                      {"keypoints_scores", "keypoints_scores"}}) {
      if (!outputs.count(output)) continue;
      const float* row = row_of<float>(outputs.at(output), n);
      found[key] = nested(row, shape_of(outputs.at(output)), 2);
    }
    if (outputs.count("masks")) {
      const auto sides = shape_of(outputs.at("masks"));
      const RoideployMasks mask{row_of<float>(outputs.at("masks"), n),
                                row_of<float>(outputs.at("boxes"), n),
                                row_of<int32_t>(outputs.at("mask_boxes"), n),
                                1,
                                int(sides[2]),
                                int(sides[3]),
                                photo.height,
                                photo.width,
                                mask_rule_,
                                mask_threshold_};
      found["mask"] = {{"size", {photo.height, photo.width}}, {"counts", run_lengths(mask)}};
    }
    detections.push_back(std::move(found));
  }
  return detections;
}
