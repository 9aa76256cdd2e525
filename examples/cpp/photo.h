// Reads a JPEG or a PNG file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct Photo {
  int height = 0, width = 0;
  std::vector<uint8_t> pixels;  // [height, width, 3], as RGB
};

// What to do with a JPEG that its EXIF tag turns.
enum class Exif { kApply, kIgnore, kRefuse };

// A PNG's alpha is dropped, as in training. Throws std::runtime_error.
Photo read_photo(const std::string& path, Exif rule);
