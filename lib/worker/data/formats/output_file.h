// Saves a model's outputs in the format that a file's extension names.
#pragma once

#include <filesystem>

#include "data/tensor/nested.h"
#include "protocol/report.h"

namespace mpsrun {

enum class OutputFormat : uint8_t { Npy, Npz, Safetensors, Torch, JsonText, Csv, Png, Jpeg, Wav };

inline bool is_image(OutputFormat format) { return format == OutputFormat::Png || format == OutputFormat::Jpeg; }

struct MediaOutput {
  double pixel_max = 1;  // The value of white in a floating image.
  std::optional<int64_t> sample_rate{};
  std::optional<int64_t> normalised_channels{};  // Of a photo that went in under --mean or --std.
  std::optional<TaskAnswer> answer{};            // JSON holds it beside the outputs.
};

// Throws BadInput unless the extension names a format.
OutputFormat output_format_of(const std::filesystem::path& path);

// The leaves as the format holds them, with what it widens or leaves out in `findings`. A table is rows x columns, an
// image height x width x channels from 0 to 255, and audio channels x frames. Throws BadInput if they do not fit.
Leaves as_stored(OutputFormat format, const Leaves& leaves, const MediaOutput& media, Findings& findings);

// For the format of an image. The pixels are uint8, height x width x channels.
std::string encode_image(OutputFormat format, const at::Tensor& pixels);

// What write_outputs puts into that file.
std::string encode_outputs(const std::filesystem::path& path, const Leaves& leaves, const MediaOutput& media,
                           Findings& findings);

void write_outputs(const std::filesystem::path& path, const Leaves& leaves, const MediaOutput& media,
                   Findings& findings);

}  // namespace mpsrun
