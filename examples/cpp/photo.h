// Reads a JPEG or a PNG file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

struct Photo {
  int height = 0, width = 0;
  std::vector<uint8_t> pixels;  // [height, width, 3], as RGB
};

// What to do with a photo that its EXIF tag turns.
enum class Exif { kApply, kIgnore, kRefuse };

// How the model's own pipeline loads a file.
struct Loading {
  Exif exif = Exif::kApply;
  bool is_opencv = false;  // which knows only EXIF itself, where Pillow also looks in texts
};

// As in training, a PNG's alpha and gamma are ignored, and 16-bit colours keep their high bytes.
// Throws std::runtime_error.
Photo read_photo(const std::filesystem::path& path, Loading loading);
