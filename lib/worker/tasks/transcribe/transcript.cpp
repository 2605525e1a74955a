#include "tasks/transcribe/transcript.h"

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

std::string spelled(std::span<const int64_t> frames, const std::vector<std::string>& tokens, const Spelling& spelling) {
  const int64_t blank = spelling.blank.value_or(blank_among(tokens));
  std::vector<std::string> parts;
  int64_t previous = blank;
  for (const int64_t index : frames) {
    const int64_t before = std::exchange(previous, index);
    if (index == blank || (before != blank && tokens[before] == tokens[index])) continue;
    // A list of labels loses a token that is a space.
    const bool ends_word = tokens[index] == spelling.word_delimiter || tokens[index].empty();
    const std::string& part = ends_word ? spelling.word_separator : tokens[index];
    if (!part.empty()) parts.push_back(part);
  }
  std::string text(trim(join(parts, spelling.token_separator)));
  for (const auto& [from, to] : spelling.replacements) text = replace_all(text, from, to);
  return std::string(trim(text));
}

}  // namespace

std::optional<std::string> transcript_of(const Leaves& outputs, const std::vector<std::string>& tokens,
                                         const Spelling& spelling, int64_t rows) {
  const auto scores_tokens = [&](const Leaf& leaf) {
    const at::Tensor tensor = leaf.value.isTensor() ? leaf.value.toTensor() : at::Tensor();
    return tensor.defined() && tensor.is_floating_point() && tensor.dim() >= 2 && tensor.size(-1) == std::ssize(tokens);
  };
  const auto found = std::ranges::find_if(outputs, scores_tokens);
  if (found == outputs.end()) return std::nullopt;
  const at::Tensor& scores = found->value.toTensor();
  if (rows > 1 && scores.dim() > 2 && (scores.size(-2) == rows || scores.size(-3) == rows))
    throw Error(ExitCode::BadInput, concat("the model transcribes each of ", rows, " channels on its own"),
                "--channels 1 takes their mean.");
  const at::Tensor frames = scores.argmax(-1).flatten().contiguous();
  return spelled(std::span(frames.const_data_ptr<int64_t>(), frames.numel()), tokens, spelling);
}

}  // namespace mpsrun
