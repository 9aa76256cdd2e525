#include "photo.h"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <memory>
#include <stdexcept>

#include "orientation.h"

namespace {

using namespace std::literals;
using Bytes = std::vector<uint8_t>;

constexpr int64_t kMostPixels = 179'000'000;

Photo blank(int64_t height, int64_t width) {
  if (height * width > kMostPixels) throw std::runtime_error("it has over 179 million pixels");
  return {int(height), int(width), Bytes(height * width * 3)};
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

Photo decode_jpeg(const Bytes& file, Loading loading) {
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
  const std::string_view bytes(reinterpret_cast<const char*>(file.data()), file.size());
  int orientation = exif_orientation(bytes);
  if (!orientation && !loading.is_opencv) orientation = xmp_orientation(xmp_of_jpeg(bytes));
  return upright(std::move(photo), orientation, loading.exif);
}

// libpng's simplified interface would change the pixels by their gamma, so this takes the full one.
class Png {
 public:
  explicit Png(const Bytes& file) : file_(file) {
    const auto fail = [](png_structp png, const char* message) {
      static_cast<Png*>(png_get_error_ptr(png))->failure_ = message;
      png_longjmp(png, 1);
    };
    png_ =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, this, fail, [](png_structp, const char*) {});
    info_ = png_create_info_struct(png_);
    if (!info_) throw std::bad_alloc();
    png_set_read_fn(png_, this, [](png_structp png, png_bytep target, size_t count) {
      Png& self = *static_cast<Png*>(png_get_io_ptr(png));
      if (count > self.file_.size() - self.read_) png_error(png, "it is cut short");
      std::copy_n(&self.file_[self.read_], count, target);
      self.read_ += count;
    });
  }
  ~Png() { png_destroy_read_struct(&png_, &info_, nullptr); }

  Photo pixels() {
    guarded([&] { png_read_info(png_, info_); });
    if (png_get_bit_depth(png_, info_) == 16 &&
        png_get_color_type(png_, info_) == PNG_COLOR_TYPE_GRAY)
      throw std::runtime_error("it is 16-bit grey, on which loaders disagree: save it with 8 bits");
    Photo photo = blank(png_get_image_height(png_, info_), png_get_image_width(png_, info_));
    std::vector<png_bytep> rows;
    for (size_t y = 0; y < size_t(photo.height); ++y)
      rows.push_back(&photo.pixels[y * photo.width * 3]);
    guarded([&] {
      for (const auto change :
           {png_set_expand, png_set_strip_16, png_set_strip_alpha, png_set_gray_to_rgb})
        change(png_);
      png_read_image(png_, rows.data());
      png_read_end(png_, info_);
    });
    return photo;
  }

  // Once the pixels are read, since a tag may follow them.
  int orientation(bool is_opencv) const {
    png_bytep block = nullptr;
    png_uint_32 size = 0;
    int found = 0;
    if (png_get_eXIf_1(png_, info_, &size, &block))
      found = exif_orientation("Exif\0\0"s.append(block, block + size));
    if (!found && !is_opencv) found = hexadecimal_exif_orientation(text("Raw profile type exif"));
    return found || is_opencv ? found : xmp_orientation(text("XML:com.adobe.xmp"));
  }

 private:
  template <class Step>
  void guarded(const Step& step) {
    if (setjmp(png_jmpbuf(png_))) throw std::runtime_error(failure_);
    step();
  }

  std::string_view text(std::string_view key) const {
    png_textp texts = nullptr;
    for (int n = png_get_text(png_, info_, &texts, nullptr); n-- > 0;) {
      if (texts[n].key == key) return texts[n].text;
    }
    return {};
  }

  const Bytes& file_;
  size_t read_ = 0;
  std::string failure_;
  png_structp png_;
  png_infop info_;
};

Photo decode_png(const Bytes& file, Loading loading) {
  Png png(file);
  Photo photo = png.pixels();
  return upright(std::move(photo), png.orientation(loading.is_opencv), loading.exif);
}

}  // namespace

Photo read_photo(const std::filesystem::path& path, Loading loading) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream || std::filesystem::is_directory(path)) {
    throw std::runtime_error("it is no file that can be opened");
  }
  const Bytes file(std::istreambuf_iterator<char>(stream), {});
  if (file.size() >= 8 && png_sig_cmp(file.data(), 0, 8) == 0) return decode_png(file, loading);
  if (file.size() >= 2 && file[0] == 0xFF && file[1] == 0xD8) return decode_jpeg(file, loading);
  throw std::runtime_error("it is neither a JPEG nor a PNG");
}
