// The steps that turn tokens back into text, as those of a tokenizer.json's "decoder" do. They take one token at a
// time, and hold back what a later one could change.
#pragma once

#include <memory>

#include "data/text/components.h"

namespace mpsrun {

using TokenTexts = std::vector<std::string>;

class DecodingStep {
 public:
  virtual ~DecodingStep() = default;

  virtual TokenTexts take(const std::string& token) = 0;
  virtual TokenTexts finish() { return {}; }
};

// New steps, for one text. What the last gives is joined.
using DecodingSteps = std::vector<std::unique_ptr<DecodingStep>>;
DecodingSteps read_decoder(const Json& json);

}  // namespace mpsrun
