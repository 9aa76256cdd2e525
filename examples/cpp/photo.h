// Reads a JPEG or a PNG file.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

struct Photo {
  int height = 0, width = 0;
  std::vector<uint8_t> pixels;  // [height, width, 3], as RGB
};

// The way up that a JPEG's EXIF says, and over white where a PNG is transparent.
// Throws std::runtime_error.
Photo read_photo(const std::string& path);
