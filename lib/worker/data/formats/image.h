// JPEG, PNG, HEIC, WebP and TIFF.
#pragma once

#include <ATen/core/Tensor.h>

#include <string_view>

namespace mpsrun {

inline bool starts_like_jpeg(std::string_view bytes) { return bytes.starts_with("\xFF\xD8\xFF"); }
inline bool starts_like_png(std::string_view bytes) { return bytes.starts_with("\x89PNG"); }
bool starts_like_heif(std::string_view bytes);
bool starts_like_webp(std::string_view bytes);
bool starts_like_tiff(std::string_view bytes);
bool starts_like_image(std::string_view bytes);

inline bool is_channel_count(int64_t size) { return size == 1 || size == 3 || size == 4; }

// Pixels are height x width x channels: grey, grey and alpha, RGB or RGBA. White is 255. They are uint8, or float32
// for an image of 16 bits.
struct StoredImage {
  at::Tensor pixels;
  std::string exif{};  // From its "Exif" header on.
  std::string xmp{};
  std::optional<int> orientation{};  // As EXIF counts, where the format has a field for it.
};

// Some files leave it out.
std::string with_exif_header(const std::string& exif);

// These throw BadInput.
StoredImage decode_jpeg(std::string_view bytes);
StoredImage decode_png(std::string_view bytes);
StoredImage decode_heif(std::string_view bytes);
StoredImage decode_webp(std::string_view bytes);
StoredImage decode_tiff(std::string_view bytes);

// The pixels, turned upright as the EXIF data says, or else the XMP.
at::Tensor decode_image(std::string_view bytes);

// The pixels are uint8.
std::string encode_png(const at::Tensor& pixels);
std::string encode_jpeg(const at::Tensor& pixels);  // Throws BadInput for an alpha channel.

}  // namespace mpsrun
