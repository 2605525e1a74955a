#include <ATen/ops/empty.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "base/error.h"
#include "base/limits.h"
#include "data/formats/image.h"
#include "data/formats/raw.h"

namespace mpsrun {
namespace {

std::string chunk_of(const WebPData& data, const char* name) {
  const std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> chunks(WebPDemux(&data), WebPDemuxDelete);
  WebPChunkIterator found{};
  if (!chunks || WebPDemuxGetChunk(chunks.get(), name, 1, &found) == 0) return {};
  std::string bytes(found.chunk.bytes, found.chunk.bytes + found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return bytes;
}

Error unreadable_webp() { return {ExitCode::BadInput, "its WebP data is cut short or damaged", copy_again_hint}; }

}  // namespace

bool starts_like_webp(std::string_view bytes) {
  return bytes.starts_with("RIFF") && bytes.size() > 12 && bytes.substr(8).starts_with("WEBP");
}

StoredImage decode_webp(std::string_view bytes) {
  const WebPData data{reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()};
  WebPBitstreamFeatures features{};
  if (WebPGetFeatures(data.bytes, data.size, &features) != VP8_STATUS_OK) throw unreadable_webp();
  if (features.has_animation != 0) throw Error(ExitCode::BadInput, "it is an animation", "Save one of its frames.");
  require_within(Limit::ImagePixels, int64_t{features.height} * features.width);
  const at::Tensor pixels = at::empty({features.height, features.width, features.has_alpha != 0 ? 4 : 3}, at::kByte);
  const auto decode = features.has_alpha != 0 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
  if (decode(data.bytes, data.size, pixels.mutable_data_ptr<uint8_t>(), pixels.nbytes(),
             static_cast<int>(pixels.stride(0))) == nullptr)
    throw unreadable_webp();
  return {pixels, with_exif_header(chunk_of(data, "EXIF")), chunk_of(data, "XMP ")};
}

}  // namespace mpsrun
