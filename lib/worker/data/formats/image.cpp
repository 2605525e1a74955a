#include "data/formats/image.h"

#include <libexif/exif-data.h>

#include <regex>

namespace mpsrun {
namespace {

std::optional<int> orientation_in_exif(const std::string& exif) {
  if (exif.empty()) return std::nullopt;
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()), exif_data_unref);
  const ExifEntry* entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return std::nullopt;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
}

// As Pillow finds it, without parsing the XML.
int orientation_in_xmp(const std::string& xmp) {
  static const std::regex property(R"(tiff:Orientation(?:="|>)([0-9]))");
  std::smatch found;
  return std::regex_search(xmp, found, property) ? std::stoi(found.str(1)) : 1;
}

// Orientations 5 to 8 are 1 to 4 after a transposition.
at::Tensor upright(at::Tensor pixels, int orientation) {
  if (orientation < 2 || orientation > 8) return pixels;
  if (orientation > 4) pixels = pixels.transpose(0, 1);
  const std::array<std::vector<int64_t>, 4> flips{{{}, {1}, {0, 1}, {0}}};
  return pixels.flip(flips.at((orientation - 1) % 4)).contiguous();
}

StoredImage decode_as_stored(std::string_view bytes) {
  if (starts_like_jpeg(bytes)) return decode_jpeg(bytes);
  if (starts_like_heif(bytes)) return decode_heif(bytes);
  if (starts_like_webp(bytes)) return decode_webp(bytes);
  return starts_like_tiff(bytes) ? decode_tiff(bytes) : decode_png(bytes);
}

}  // namespace

std::string with_exif_header(const std::string& exif) {
  const std::string header("Exif\0\0", 6);
  return exif.empty() || exif.starts_with(header) ? exif : header + exif;
}

bool starts_like_image(std::string_view bytes) {
  return starts_like_jpeg(bytes) || starts_like_png(bytes) || starts_like_heif(bytes) || starts_like_webp(bytes) ||
         starts_like_tiff(bytes);
}

at::Tensor decode_image(std::string_view bytes) {
  const StoredImage image = decode_as_stored(bytes);
  const std::optional<int> stated = image.orientation ? image.orientation : orientation_in_exif(image.exif);
  return upright(image.pixels, stated ? *stated : orientation_in_xmp(image.xmp));
}

}  // namespace mpsrun
