#include "tasks/media_output.h"

#include "tasks/arguments/arguments.h"

namespace mpsrun {

MediaOutput media_output(const LoadedModel& model, const PreprocessingFlags& flags,
                         std::optional<int64_t> output_rate) {
  return {preprocessing_of(model, flags).image.pixel_max.value_or(1), output_rate};
}

MediaOutput with_rate_of(const std::vector<ValueInfo>& inputs, MediaOutput media) {
  for (const ValueInfo& input : inputs) {
    if (!media.sample_rate) media.sample_rate = input.sample_rate;
  }
  return media;
}

}  // namespace mpsrun
