// Pads texts to a few lengths, so that they form groups and get plans, and a device meets few shapes.
#pragma once

#include "commands/batch/bound_item.h"
#include "protocol/job.h"
#include "session/reference.h"

namespace mpsrun {

using BindText = std::function<Arguments(const std::string& text)>;

class TextPadding {
 public:
  // Nothing unless `export` or --pad vouches for padding, and two texts on the CPU bear that out.
  static std::optional<TextPadding> choose(LoadedModel& model, CpuReference& cpu, const InputContext& context,
                                           const BatchOptions& batch, const BindText& bind, Findings& findings);

  // Leaves an item alone that is no text, or whose padded shape the file does not take. For any thread.
  void pad(BoundItem& item) const;

 private:
  TextPadding(const LoadedModel& model, std::shared_ptr<const TextBinder> text)
      : model_(&model), text_(std::move(text)) {}

  static std::optional<TextPadding> try_out(LoadedModel& model, CpuReference& cpu, const InputContext& context,
                                            const BindText& bind);
  bool learn_token_dimensions(const Leaves& plain, const Leaves& padded, int64_t length, int64_t padded_length);

  const LoadedModel* model_;
  std::shared_ptr<const TextBinder> text_;
  std::shared_ptr<const TokenDimensions> token_dimensions_;
};

}  // namespace mpsrun
