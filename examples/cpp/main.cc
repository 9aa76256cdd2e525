// Finds the objects in photos, with ONNX Runtime and no Python. docs/end-to-end.md says how to
// build it. It prints a line of JSON for each photo.
#include <cstdlib>
#include <iostream>
#include <optional>
#include <stdexcept>

#include "detector.h"

namespace {

using Path = std::filesystem::path;

constexpr const char* kUsage =
    "usage: detect [--library PATH] [--threshold SCORE] MODEL.onnx PHOTO...";

struct Arguments {
  Path library, model;
  std::optional<float> threshold;
  std::vector<Path> photos;
};

float parse_score(const char* text) {
  char* end = nullptr;
  const float score = std::strtof(text, &end);
  if (end == text || *end || !(score >= 0 && score <= 1)) {
    throw std::invalid_argument(std::string("the threshold ") + text + " is not from 0 to 1");
  }
  return score;
}

Arguments parse(const std::vector<Path>& words) {
  Arguments arguments;
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string word = words[i].u8string();
    if (word == "--library" && i + 1 < words.size()) {
      arguments.library = words[++i];
    } else if (word == "--threshold" && i + 1 < words.size()) {
      arguments.threshold = parse_score(words[++i].u8string().c_str());
    } else if (word.rfind("--", 0) == 0) {
      throw std::invalid_argument(kUsage);
    } else if (arguments.model.empty()) {
      arguments.model = words[i];
    } else {
      arguments.photos.push_back(words[i]);
    }
  }
  if (arguments.photos.empty()) throw std::invalid_argument(kUsage);
  return arguments;
}

// A bad photo does not stop the others.
bool report(Detector& detector, const Path& path, float threshold) try {
  const Photo photo = read_photo(path, detector.loading());
  const nlohmann::json line = {{"photo", path.u8string()},
                               {"height", photo.height},
                               {"width", photo.width},
                               {"detections", detector.detect(photo, threshold)}};
  std::cout << line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << std::endl;
  return bool(std::cout);
} catch (const std::exception& error) {
  std::cerr << path.u8string() << ": " << error.what() << "\n";
  return false;
}

int run(const std::vector<Path>& words) try {
  const Arguments arguments = parse(words);
  static char no_telemetry[] = "ORT_DISABLE_TELEMETRY=1";  // before ONNX Runtime starts
  if (!std::getenv("ORT_DISABLE_TELEMETRY")) putenv(no_telemetry);
  Detector detector(arguments.model, arguments.library);
  const float threshold = arguments.threshold.value_or(detector.file_threshold());
  if (threshold < detector.file_threshold()) {
    throw std::invalid_argument("the model itself drops every score below " +
                                std::to_string(detector.file_threshold()) +
                                ": export it again with a lower --score-threshold");
  }
  int status = 0;
  for (const Path& path : arguments.photos) {
    if (!report(detector, path, threshold)) status = 1;
  }
  return status;
} catch (const std::invalid_argument& error) {
  std::cerr << error.what() << "\n";
  return 2;
} catch (const std::exception& error) {
  const std::string cause = error.what();
  const bool lacks_nodes = cause.find("is not a registered") != std::string::npos;
  std::cerr << cause << (lacks_nodes ? ": give --library, with the path of roideploy_ort\n" : "\n");
  return 1;
}

}  // namespace

#ifdef _WIN32  // where only wide arguments can hold every name
int wmain(int count, wchar_t** words) { return run({words, words + count}); }
#else
int main(int count, char** words) { return run({words, words + count}); }
#endif
