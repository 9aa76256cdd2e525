#include "photo.h"

#include <libexif/exif-data.h>
#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <stdexcept>

namespace {

using Bytes = std::vector<uint8_t>;

constexpr int64_t kMostPixels = 179'000'000;

Photo blank(int64_t height, int64_t width) {
  if (height * width > kMostPixels) throw std::runtime_error("it has over 179 million pixels");
  return {int(height), int(width), Bytes(height * width * 3)};
}

// EXIF's number: 1 is upright, and 5 to 8 swap the sides.
int orientation_of(const Bytes& file) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> exif(
      exif_data_new_from_data(file.data(), file.size()), exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (!entry || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
}

Photo upright(Photo stored, int orientation, Exif rule) {
  if (orientation < 2 || orientation > 8 || rule == Exif::kIgnore) return stored;
  if (rule == Exif::kRefuse) {
    throw std::runtime_error("its EXIF tag turns it: export the model with --exif apply or ignore");
  }
  const bool swaps = orientation >= 5;
  const bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool from_below =
      orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  Photo photo = swaps ? blank(stored.width, stored.height) : blank(stored.height, stored.width);
  uint8_t* target = photo.pixels.data();
  for (int y = 0; y < photo.height; ++y) {
    for (int x = 0; x < photo.width; ++x) {
      int64_t row = swaps ? x : y, column = swaps ? y : x;
      if (from_below) row = stored.height - 1 - row;
      if (from_right) column = stored.width - 1 - column;
      target = std::copy_n(&stored.pixels[(row * stored.width + column) * 3], 3, target);
    }
  }
  return photo;
}

Photo decode_jpeg(const Bytes& file, Exif rule) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto expect = [&](int status) {
    if (status != 0) throw std::runtime_error(tjGetErrorStr2(decoder.get()));
  };
  int width = 0, height = 0, sampling = 0, colours = 0;
  expect(tjDecompressHeader3(decoder.get(), file.data(), file.size(), &width, &height, &sampling,
                             &colours));
  Photo photo = blank(height, width);
  expect(tjDecompress2(decoder.get(), file.data(), file.size(), photo.pixels.data(), width, 0,
                       height, TJPF_RGB, TJFLAG_ACCURATEDCT));
  return upright(std::move(photo), orientation_of(file), rule);
}

Photo decode_png(const Bytes& file) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, void (*)(png_imagep)> freed(&image, png_image_free);
  const auto expect = [&](int succeeded) {
    if (!succeeded) throw std::runtime_error(image.message);
  };
  expect(png_image_begin_read_from_memory(&image, file.data(), file.size()));
  Photo photo = blank(image.height, image.width);
  image.format = PNG_FORMAT_RGBA;
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Bytes rgba(photo.pixels.size() / 3 * 4);
  expect(png_image_finish_read(&image, nullptr, rgba.data(), 0, nullptr));
  for (size_t n = 0; n < rgba.size() / 4; ++n) std::copy_n(&rgba[4 * n], 3, &photo.pixels[3 * n]);
  return photo;
}

}  // namespace

Photo read_photo(const std::string& path, Exif rule) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream || std::filesystem::is_directory(path)) {
    throw std::runtime_error("it is no file that can be opened");
  }
  const Bytes file(std::istreambuf_iterator<char>(stream), {});
  if (file.size() >= 8 && png_sig_cmp(file.data(), 0, 8) == 0) return decode_png(file);
  if (file.size() >= 2 && file[0] == 0xFF && file[1] == 0xD8) return decode_jpeg(file, rule);
  throw std::runtime_error("it is neither a JPEG nor a PNG");
}
