// Runs a file from `roideploy export --end-to-end` in ONNX Runtime.
#pragma once

#include <onnxruntime_cxx_api.h>
#include <roideploy/roideploy.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "photo.h"

class Detector {
 public:
  // `library` is libroideploy_ort.so or roideploy_ort.dll, or empty for a file that was exported
  // with --portable.
  Detector(const std::filesystem::path& model, const std::filesystem::path& library);

  // A list of those that reach `score_threshold`, best first and in the photo's pixels.
  nlohmann::json detect(const Photo& photo, float score_threshold);

  Loading loading() const { return loading_; }

  // The score below which the file itself gives nothing, or 0 if it does not say.
  float file_threshold() const { return file_threshold_; }

 private:
  Ort::Env environment_{ORT_LOGGING_LEVEL_FATAL};  // errors arrive as exceptions
  Ort::Session session_{nullptr};
  std::vector<std::string> output_names_, class_names_;
  int mask_rule_ = ROIDEPLOY_PIXEL_CENTRES;
  float mask_threshold_ = 0.5f, file_threshold_ = 0;
  Loading loading_;
};
