#include <ATen/ops/empty.h>

#include <cstdio>
#include <cstdlib>
// jpeglib.h needs FILE.
#include <jerror.h>
#include <jpeglib.h>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "data/formats/image.h"
#include "data/formats/raw.h"

namespace mpsrun {
namespace {

[[noreturn]] void fail(j_common_ptr decoder) {
  std::array<char, JMSG_LENGTH_MAX> cause{};
  decoder->err->format_message(decoder, cause.data());
  throw Error(ExitCode::BadInput, concat("its JPEG data cannot be read (", cause.data(), ')'), copy_again_hint);
}

// libjpeg would paint what is missing grey. Its other warnings are about harmless quirks of cameras.
void fail_if_pixels_are_lost(j_common_ptr decoder, int /*level*/) {
  for (const int code : {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC}) {
    if (decoder->err->msg_code == code) fail(decoder);
  }
}

std::string segment_starting(const jpeg_decompress_struct& decoder, std::string_view start) {
  for (const auto* marker = decoder.marker_list; marker != nullptr; marker = marker->next) {
    const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
    if (data.starts_with(start)) return std::string(data);
  }
  return {};
}

// Files store the inks inverted, as Photoshop does.
at::Tensor rgb_from_cmyk(const at::Tensor& inks) {
  return inks.narrow(2, 0, 3).to(at::kFloat).mul(inks.narrow(2, 3, 1)).div(255).round().to(at::kByte);
}

}  // namespace

StoredImage decode_jpeg(std::string_view bytes) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct decoder{};
  decoder.err = jpeg_std_error(&errors);
  errors.error_exit = fail;
  errors.emit_message = fail_if_pixels_are_lost;
  jpeg_create_decompress(&decoder);
  const std::unique_ptr<jpeg_decompress_struct, void (*)(j_decompress_ptr)> owner(&decoder, jpeg_destroy_decompress);
  jpeg_mem_src(&decoder, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  jpeg_save_markers(&decoder, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&decoder, TRUE);
  require_within(Limit::ImagePixels, uint64_t{decoder.image_height} * decoder.image_width);
  jpeg_start_decompress(&decoder);

  const at::Tensor pixels =
      at::empty({decoder.output_height, decoder.output_width, decoder.output_components}, at::kByte);
  while (decoder.output_scanline < decoder.output_height) {
    JSAMPROW row = pixels.mutable_data_ptr<uint8_t>() + decoder.output_scanline * pixels.stride(0);
    jpeg_read_scanlines(&decoder, &row, 1);
  }
  return {decoder.out_color_space == JCS_CMYK ? rgb_from_cmyk(pixels) : pixels, segment_starting(decoder, "Exif"),
          segment_starting(decoder, "http://ns.adobe.com/xap/1.0/")};
}

std::string encode_jpeg(const at::Tensor& pixels) {
  constexpr int quality = 95;
  const at::Tensor dense = pixels.contiguous();
  if (dense.size(2) % 2 == 0) throw Error(ExitCode::BadInput, "a JPEG has no alpha channel", "Save it as .png.");
  if (std::max(dense.size(0), dense.size(1)) > JPEG_MAX_DIMENSION)
    throw Error(ExitCode::BadInput, concat("a JPEG has no side of more than ", JPEG_MAX_DIMENSION, " pixels"),
                "Save it as .png.");
  jpeg_error_mgr errors{};
  jpeg_compress_struct encoder{};
  encoder.err = jpeg_std_error(&errors);
  errors.error_exit = [](j_common_ptr) { throw Error(ExitCode::CannotWrite, "cannot make a JPEG"); };
  jpeg_create_compress(&encoder);
  const std::unique_ptr<jpeg_compress_struct, void (*)(j_compress_ptr)> owner(&encoder, jpeg_destroy_compress);
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&encoder, &bytes, &size);
  encoder.image_height = dense.size(0);
  encoder.image_width = dense.size(1);
  encoder.input_components = static_cast<int>(dense.size(2));
  encoder.in_color_space = dense.size(2) == 1 ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&encoder);
  jpeg_set_quality(&encoder, quality, TRUE);
  // Colour keeps its full resolution, which the model may just have restored.
  encoder.comp_info[0].h_samp_factor = encoder.comp_info[0].v_samp_factor = 1;
  jpeg_start_compress(&encoder, TRUE);
  while (encoder.next_scanline < encoder.image_height) {
    JSAMPROW row = dense.data_ptr<uint8_t>() + encoder.next_scanline * dense.size(1) * dense.size(2);
    jpeg_write_scanlines(&encoder, &row, 1);
  }
  jpeg_finish_compress(&encoder);
  const std::unique_ptr<void, void (*)(void*)> written(bytes, std::free);
  return {bytes, bytes + size};
}

}  // namespace mpsrun
