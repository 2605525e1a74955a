#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <png.h>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "data/formats/image.h"
#include "data/formats/raw.h"

namespace mpsrun {
namespace {

[[noreturn]] void fail(png_structp /*decoder*/, const char* cause) {
  throw Error(ExitCode::BadInput, concat("its PNG data cannot be read (", cause, ')'), copy_again_hint);
}

void read_png_bytes(png_structp decoder, png_bytep to, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(decoder));
  if (count > rest.size()) fail(decoder, "it is cut short");
  std::memcpy(to, rest.data(), count);
  rest.remove_prefix(count);
}

std::string text_chunk(png_structp decoder, png_infop info, std::string_view key) {
  png_textp chunks = nullptr;
  for (int i = png_get_text(decoder, info, &chunks, nullptr); i-- > 0;) {
    if (key == chunks[i].key && chunks[i].text != nullptr) return chunks[i].text;
  }
  return {};
}

// ImageMagick and GIMP write three lines of heading, and then the bytes in hexadecimal.
std::string bytes_of_raw_profile(const std::string& profile) {
  const std::vector<std::string> lines = split(profile, '\n');
  std::string bytes;
  for (size_t line = 3; line < lines.size(); ++line) {
    for (size_t i = 0; i + 1 < lines[line].size(); i += 2)
      bytes += static_cast<char>(std::strtol(lines[line].substr(i, 2).c_str(), nullptr, 16));
  }
  return bytes;
}

std::string exif_of(png_structp decoder, png_infop info) {
  png_uint_32 size = 0;
  png_bytep data = nullptr;
  return with_exif_header(png_get_eXIf_1(decoder, info, &size, &data) != 0
                              ? std::string(data, data + size)
                              : bytes_of_raw_profile(text_chunk(decoder, info, "Raw profile type exif")));
}

}  // namespace

StoredImage decode_png(std::string_view bytes) {
  png_structp decoder = png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, fail, [](png_structp, const char*) {});
  png_infop info = png_create_info_struct(decoder);
  const auto release = c10::make_scope_exit([&] { png_destroy_read_struct(&decoder, &info, nullptr); });
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(decoder, &bytes, read_png_bytes);
  png_read_info(decoder, info);
  const int64_t height = png_get_image_height(decoder, info);
  const int64_t width = png_get_image_width(decoder, info);
  require_within(Limit::ImagePixels, height * width);
  png_set_expand(decoder);
  png_set_swap(decoder);
  png_set_interlace_handling(decoder);
  png_read_update_info(decoder, info);

  const bool deep = png_get_bit_depth(decoder, info) == 16;
  const at::Tensor pixels = at::empty({height, width, png_get_channels(decoder, info)}, deep ? at::kUInt16 : at::kByte);
  std::vector<png_bytep> rows(height);
  for (size_t i = 0; i < rows.size(); ++i)
    rows[i] = static_cast<png_bytep>(pixels.data_ptr()) + i * png_get_rowbytes(decoder, info);
  png_read_image(decoder, rows.data());
  png_read_end(decoder, info);
  return {deep ? pixels.to(at::kFloat).div(257) : pixels, exif_of(decoder, info),
          text_chunk(decoder, info, "XML:com.adobe.xmp")};
}

std::string encode_png(const at::Tensor& pixels) {
  const at::Tensor dense = pixels.contiguous();
  constexpr std::array formats{png_uint_32{PNG_FORMAT_GRAY}, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.height = dense.size(0);
  image.width = dense.size(1);
  image.format = formats.at(dense.size(2) - 1);
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, dense.const_data_ptr(), 0, nullptr) == 0)
    throw Error(ExitCode::CannotWrite, concat("cannot make a PNG: ", static_cast<const char*>(image.message)));
  bytes.resize(size);
  return bytes;
}

}  // namespace mpsrun
