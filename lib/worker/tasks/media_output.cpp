#include "tasks/media_output.h"

#include "tasks/arguments/arguments.h"

namespace mpsrun {

MediaOutput media_output(const LoadedModel& model, const PreprocessingFlags& flags,
                         std::optional<int64_t> output_rate) {
  return {preprocessing_of(model, flags).image.pixel_max.value_or(1), output_rate};
}

MediaOutput for_inputs(const std::vector<ValueInfo>& inputs, const Prepared& prepared, MediaOutput media) {
  if (prepared.photo) {
    const ImageOptions& steps = prepared.photo->steps;
    const int64_t colour_channels = steps.color == "rgba" ? 4 : 3;
    if (!steps.mean.empty() || !steps.deviation.empty())
      media.normalised_channels = steps.color == "gray" ? 1 : colour_channels;
  }
  for (const ValueInfo& input : inputs) {
    if (!media.sample_rate) media.sample_rate = input.sample_rate;
  }
  return media;
}

}  // namespace mpsrun
