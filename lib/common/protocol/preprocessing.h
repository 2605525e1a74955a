// How images, recordings and tables become tensors. Flags and a model's preprocess.json share these keys.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace mpsrun {

// A flag's name without its dashes, and its text.
using PreprocessingFlags = std::map<std::string, std::string>;

struct PreprocessingKey {
  const char* name;
  const char* form;  // The choices, between bars, or a placeholder.
  const char* help;
};
std::span<const PreprocessingKey> preprocessing_keys();

struct ImageOptions {
  std::string preset;
  std::vector<int64_t> resize;  // The shorter side, or height and width.
  std::vector<int64_t> crop;    // One side of a square, or height and width.
  std::string interpolation;
  std::string color;
  std::string layout;
  std::optional<double> pixel_max;
  std::vector<double> mean;
  std::vector<double> deviation;
  std::optional<int64_t> max_side;
  std::string crop_rounding;
  std::optional<int64_t> side_multiple;
  bool keeps_aspect = false;
  std::optional<int64_t> pad_multiple;
  std::optional<int64_t> least_padding;
};

struct AudioOptions {
  std::optional<int64_t> sample_rate;
  std::optional<int64_t> channels;
  std::optional<int64_t> most_samples;
};

struct TableOptions {
  std::vector<std::string> columns;
  std::optional<bool> header;
  std::optional<char> decimal;
};

struct Preprocessing {
  ImageOptions image;
  AudioOptions audio;
  TableOptions table;
};

// Throws BadInput.
Preprocessing parse_preprocessing(const PreprocessingFlags& flags);

// The flags that the text of a preprocess.json stands for. Throws BadInput.
PreprocessingFlags preprocessing_from_json(std::string_view text);

}  // namespace mpsrun
