#include <ATen/ops/empty.h>
#include <tiffio.h>

#include <array>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"
#include "data/formats/image.h"
#include "data/formats/raw.h"

namespace mpsrun {
namespace {

struct TiffBytes {
  std::string_view bytes;
  toff_t position = 0;

  static TiffBytes& of(thandle_t handle) { return *static_cast<TiffBytes*>(handle); }

  static tmsize_t read(thandle_t handle, void* to, tmsize_t count) {
    TiffBytes& file = of(handle);
    const size_t copied =
        file.bytes.copy(static_cast<char*>(to), count, std::min<size_t>(file.position, file.bytes.size()));
    file.position += copied;
    return static_cast<tmsize_t>(copied);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int from) {
    TiffBytes& file = of(handle);
    if (from != SEEK_SET) offset += from == SEEK_END ? file.bytes.size() : file.position;
    return file.position = offset;
  }
};

using Tiff = std::unique_ptr<TIFF, void (*)(TIFF*)>;

Error unreadable_tiff() { return {ExitCode::BadInput, "its TIFF data is cut short or damaged", copy_again_hint}; }

Tiff open_tiff(TiffBytes& file) {
  // libtiff would print its complaints.
  [[maybe_unused]] static const std::array handlers{TIFFSetErrorHandler(nullptr), TIFFSetWarningHandler(nullptr)};
  Tiff tiff(TIFFClientOpen(
                "image", "rm", &file, TiffBytes::read, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; },
                TiffBytes::seek, [](thandle_t) { return 0; },
                [](thandle_t handle) { return toff_t{TiffBytes::of(handle).bytes.size()}; }, nullptr, nullptr),
            TIFFClose);
  if (!tiff) throw unreadable_tiff();
  return tiff;
}

template <class Number>
Number field_of(const Tiff& tiff, uint32_t tag) {
  Number value = 0;
  TIFFGetFieldDefaulted(tiff.get(), tag, &value);
  return value;
}

std::optional<int> stated_orientation(const Tiff& tiff) {
  uint16_t orientation = 0;
  return TIFFGetField(tiff.get(), TIFFTAG_ORIENTATION, &orientation) != 0 ? std::optional<int>(orientation)
                                                                          : std::nullopt;
}

std::string xmp_of(const Tiff& tiff) {
  uint32_t size = 0;
  const char* bytes = nullptr;
  return TIFFGetField(tiff.get(), TIFFTAG_XMLPACKET, &size, &bytes) != 0 ? std::string(bytes, size) : "";
}

bool has_plain_16_bit_rows(const Tiff& tiff) {
  const auto photometric = field_of<uint16_t>(tiff, TIFFTAG_PHOTOMETRIC);
  return field_of<uint16_t>(tiff, TIFFTAG_BITSPERSAMPLE) == 16 && TIFFIsTiled(tiff.get()) == 0 &&
         field_of<uint16_t>(tiff, TIFFTAG_SAMPLESPERPIXEL) <= 4 &&
         field_of<uint16_t>(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_CONTIG &&
         (photometric == PHOTOMETRIC_MINISBLACK || photometric == PHOTOMETRIC_RGB);
}

at::Tensor read_16_bit_rows(const Tiff& tiff, int64_t height, int64_t width) {
  const at::Tensor pixels = at::empty({height, width, field_of<uint16_t>(tiff, TIFFTAG_SAMPLESPERPIXEL)}, at::kUInt16);
  if (TIFFScanlineSize(tiff.get()) != 2 * pixels.stride(0)) throw unreadable_tiff();
  for (int64_t row = 0; row < height; ++row) {
    if (TIFFReadScanline(tiff.get(), pixels[row].data_ptr(), row, 0) < 0) throw unreadable_tiff();
  }
  return pixels.to(at::kFloat).div(257);
}

at::Tensor read_as_rgba(const Tiff& tiff, int64_t height, int64_t width) {
  uint16_t extra_count = 0;
  const uint16_t* extra_kinds = nullptr;
  TIFFGetFieldDefaulted(tiff.get(), TIFFTAG_EXTRASAMPLES, &extra_count, &extra_kinds);
  const bool has_alpha = extra_count == 1 && *extra_kinds != EXTRASAMPLE_UNSPECIFIED;
  // libtiff multiplies colours by alpha, unless it believes that they have been.
  constexpr uint16_t multiplied = EXTRASAMPLE_ASSOCALPHA;
  if (has_alpha) TIFFSetField(tiff.get(), TIFFTAG_EXTRASAMPLES, 1, &multiplied);
  const at::Tensor pixels = at::empty({height, width, 4}, at::kByte);
  // Asked for the file's own orientation, it leaves the rows as they are.
  if (TIFFReadRGBAImageOriented(tiff.get(), width, height, static_cast<uint32_t*>(pixels.data_ptr()),
                                field_of<uint16_t>(tiff, TIFFTAG_ORIENTATION), 1) == 0)
    throw unreadable_tiff();
  return pixels.narrow(2, 0, has_alpha ? 4 : 3);
}

}  // namespace

bool starts_like_tiff(std::string_view bytes) {
  using namespace std::string_view_literals;
  return std::ranges::any_of(std::array{"II*\0"sv, "MM\0*"sv, "II+\0"sv, "MM\0+"sv},
                             [&](std::string_view magic) { return bytes.starts_with(magic); });
}

StoredImage decode_tiff(std::string_view bytes) {
  TiffBytes file{bytes};
  const Tiff tiff = open_tiff(file);
  const int64_t height = field_of<uint32_t>(tiff, TIFFTAG_IMAGELENGTH);
  const int64_t width = field_of<uint32_t>(tiff, TIFFTAG_IMAGEWIDTH);
  require_within(Limit::ImagePixels, static_cast<uint64_t>(height) * width);
  if (height == 0 || width == 0) throw unreadable_tiff();
  std::array<char, 1024> objection{};
  if (field_of<uint16_t>(tiff, TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_UINT ||
      TIFFRGBAImageOK(tiff.get(), objection.data()) == 0)
    throw Error(ExitCode::BadInput, "it is a TIFF file of other values than the 1 to 16 bits of a picture",
                "Save its values with np.save.");
  // libtiff and Pillow turn it into other colours.
  if (field_of<uint16_t>(tiff, TIFFTAG_PHOTOMETRIC) == PHOTOMETRIC_CIELAB)
    throw Error(ExitCode::BadInput, "it is a TIFF file in CIELAB colours", "Save it as RGB.");
  return {
      .pixels = has_plain_16_bit_rows(tiff) ? read_16_bit_rows(tiff, height, width) : read_as_rgba(tiff, height, width),
      .xmp = xmp_of(tiff),
      .orientation = stated_orientation(tiff)};
}

}  // namespace mpsrun
