#include "answers/transcript.h"

#include <span>

#include "base/text.h"

namespace mpsrun {
namespace {

int64_t blank_among(const std::vector<std::string>& tokens) {
  for (const char* name : {"<blank>", "<blk>", "<pad>", "[PAD]"}) {
    if (const auto found = std::ranges::find(tokens, name); found != tokens.end()) return found - tokens.begin();
  }
  return 0;
}

}  // namespace

std::optional<std::string> transcript_of(const Leaves& outputs, const std::vector<std::string>& tokens,
                                         const ModelTask& task) {
  const auto scores_tokens = [&](const Leaf& leaf) {
    const at::Tensor tensor = leaf.value.isTensor() ? leaf.value.toTensor() : at::Tensor();
    return tensor.defined() && tensor.is_floating_point() && tensor.dim() >= 2 && tensor.size(-1) == std::ssize(tokens);
  };
  const auto found = std::ranges::find_if(outputs, scores_tokens);
  if (found == outputs.end()) return std::nullopt;
  const at::Tensor frames = found->value.toTensor().argmax(-1).flatten().contiguous();
  const int64_t blank = task.blank.value_or(blank_among(tokens));
  std::string text;
  int64_t previous = blank;
  for (const int64_t token : std::span(frames.const_data_ptr<int64_t>(), frames.numel())) {
    if (std::exchange(previous, token) == token || token == blank) continue;
    // A list of labels loses a token that is a space, and SentencePiece marks a space with U+2581.
    text +=
        tokens[token] == task.word_delimiter || tokens[token].empty() ? " " : replace_all(tokens[token], "\u2581", " ");
  }
  return std::string(trim(text));
}

}  // namespace mpsrun
