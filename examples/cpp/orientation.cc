#include "orientation.h"

#include <cctype>
#include <cstdint>
#include <string>

using namespace std::literals;

namespace {

constexpr std::string_view kExif = "Exif\0\0"sv;

// The number in so many bytes, or 0 if they lie beyond the end.
size_t number(std::string_view bytes, size_t at, size_t size, bool is_big_endian) {
  size_t value = 0;
  for (size_t n = 0; n < size && at + size <= bytes.size(); ++n)
    value = value << 8 | uint8_t(bytes[at + (is_big_endian ? n : size - 1 - n)]);
  return value;
}

std::string_view exif_of_jpeg(std::string_view file) {
  constexpr size_t kApp1 = 0xFFE1, kFill = 0xFFFF, kStartOfScan = 0xFFDA;
  for (size_t at = 2, marker; (marker = number(file, at, 2, true)) > 0xFF00;) {
    if (marker == kStartOfScan || at + 4 > file.size()) break;
    const size_t length = number(file, at + 2, 2, true);
    const std::string_view content = file.substr(at + 4, length - 2);
    if (marker == kApp1 && content.substr(0, kExif.size()) == kExif) return content;
    at += marker == kFill ? 1 : 2 + length;
  }
  return {};
}

}  // namespace

int exif_orientation(std::string_view bytes) {
  constexpr size_t kEntryBytes = 12, kOrientation = 0x112, kShort = 3;
  if (bytes.substr(0, 2) == "\xFF\xD8") bytes = exif_of_jpeg(bytes);
  if (bytes.substr(0, kExif.size()) != kExif) return 0;
  const std::string_view tiff = bytes.substr(kExif.size());
  const auto read = [&](size_t at, size_t size) {
    return number(tiff, at, size, tiff.substr(0, 2) == "MM");
  };
  const size_t directory = read(4, 4);
  for (size_t n = 0; n < read(directory, 2); ++n) {
    const size_t entry = directory + 2 + n * kEntryBytes;
    if (read(entry, 2) == kOrientation && read(entry + 2, 2) == kShort)
      return int(read(entry + 8, 2));
  }
  return 0;
}

int hexadecimal_exif_orientation(std::string_view text) {
  for (int line = 0; line < 3; ++line) text.remove_prefix(text.find('\n') + 1);
  std::string bytes, digits;
  for (const unsigned char letter : text) {
    if (std::isxdigit(letter)) digits += char(letter);
    if (digits.size() < 2) continue;
    bytes += char(std::stoi(digits, nullptr, 16));
    digits.clear();
  }
  return exif_orientation(bytes);
}

int xmp_orientation(std::string_view text) {
  for (const std::string_view tag : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = text.find(tag);
    if (at != text.npos && at + tag.size() < text.size()) return text[at + tag.size()] - '0';
  }
  return 0;
}

std::string_view xmp_of_jpeg(std::string_view file) {
  const size_t at = file.find("http://ns.adobe.com/xap/1.0/\0"sv);
  if (at == file.npos || at < 2) return {};
  return file.substr(at, uint8_t(file[at - 2]) * 256 + uint8_t(file[at - 1]));  // its length
}
