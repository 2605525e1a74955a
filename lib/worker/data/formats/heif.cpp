#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <libheif/heif.h>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "data/formats/image.h"
#include "data/formats/raw.h"

namespace mpsrun {
namespace {

void require_success(const heif_error& result) {
  if (result.code != heif_error_Ok)
    throw Error(ExitCode::BadInput, concat("its HEIC data cannot be read (", first_line(result.message), ')'),
                copy_again_hint);
}

}  // namespace

bool starts_like_heif(std::string_view bytes) {
  const auto is_brand = [&](std::string_view brand) { return bytes.size() > 4 && bytes.substr(4).starts_with(brand); };
  return is_brand("ftyphei") || is_brand("ftypmif1");
}

// libheif turns the pixels upright, as the container says. The EXIF data only repeats that.
StoredImage decode_heif(std::string_view bytes) {
  heif_context* file = heif_context_alloc();
  heif_image_handle* handle = nullptr;
  heif_image* image = nullptr;
  const auto release = c10::make_scope_exit([&] {
    if (image != nullptr) heif_image_release(image);
    if (handle != nullptr) heif_image_handle_release(handle);
    heif_context_free(file);
  });
  require_success(heif_context_read_from_memory_without_copy(file, bytes.data(), bytes.size(), nullptr));
  require_success(heif_context_get_primary_image_handle(file, &handle));
  require_within(Limit::ImagePixels,
                 int64_t{heif_image_handle_get_height(handle)} * heif_image_handle_get_width(handle));
  const bool has_alpha = heif_image_handle_has_alpha_channel(handle) != 0;
  require_success(heif_decode_image(handle, &image, heif_colorspace_RGB,
                                    has_alpha ? heif_chroma_interleaved_RGBA : heif_chroma_interleaved_RGB, nullptr));

  int stride = 0;
  const uint8_t* rows = heif_image_get_plane_readonly(image, heif_channel_interleaved, &stride);
  const at::Tensor pixels = at::empty({heif_image_get_height(image, heif_channel_interleaved),
                                       heif_image_get_width(image, heif_channel_interleaved), has_alpha ? 4 : 3},
                                      at::kByte);
  for (int64_t row = 0; row < pixels.size(0); ++row)
    std::memcpy(pixels.mutable_data_ptr<uint8_t>() + row * pixels.stride(0), rows + row * stride, pixels.stride(0));
  return {pixels};
}

}  // namespace mpsrun
