#include "formats/image.h"

#include <libexif/exif-data.h>

namespace mpsrun {
namespace {

int orientation_in(const std::string& exif) {
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()), exif_data_unref);
  const ExifEntry* entry = data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  return exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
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

bool starts_like_image(std::string_view bytes) {
  return starts_like_jpeg(bytes) || starts_like_png(bytes) || starts_like_heif(bytes) || starts_like_webp(bytes) ||
         starts_like_tiff(bytes);
}

at::Tensor decode_image(std::string_view bytes) {
  const StoredImage image = decode_as_stored(bytes);
  return upright(image.pixels, image.exif.empty() ? image.orientation : orientation_in(image.exif));
}

}  // namespace mpsrun
