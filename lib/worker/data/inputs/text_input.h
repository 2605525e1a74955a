// A text as the tensors that a model takes.
#pragma once

#include <mutex>

#include "data/inputs/text_calls.h"
#include "protocol/options.h"

namespace mpsrun {

// How the texts of a .pt2 file's sample are padded. Each is empty if the sample does not show it.
struct SamplePadding {
  std::optional<bool> is_left{};
  std::optional<int64_t> id{};
  bool positions_count_padding = false;
  std::optional<int64_t> position{};  // Of each token of padding, where they do not.
};

// What a model tells about the length of its texts.
struct TokenRules {
  int64_t least = 0;
  std::optional<int64_t> most{};
  SamplePadding sample{};
  bool reads_from_end = false;
  bool is_from_export = false;  // Its library ignores the length to which tokenizer.json pads.
};

// For any thread. Its members throw BadInput.
class TextBinder {
 public:
  // `load` is called when the first text needs it. Without one, the model has no tokenizer.
  TextBinder(std::function<Tokenizer()> load, const c10::FunctionSchema& schema, TensorHints hints, TokenRules rules,
             TextOptions options, TextFraming framing);

  bool has_tokenizer() const { return load_ != nullptr; }

  const Tokenizer& tokenizer() const;

  // One text or a pair, after its prompt, and cut to what the model takes.
  Tokens tokens_of(const std::vector<TextParts>& texts, PairCut cut = PairCut::Longer) const;

  // Fills each parameter that `given` and `shared` leave open, by its role. One that needs a value must have a role.
  void bind(const std::vector<TextParts>& texts, const Given& shared, Given& given, ValueReader& reader) const;

  // The same with the first of several calls. The reader gets them all.
  void bind_calls(const std::vector<Tokens>& calls, std::optional<TextWindows> windows, const Given& shared,
                  Given& given, ValueReader& reader) const;

  // The call with `length` tokens, of which masks and lengths hide those that are added.
  Stack padded(Stack values, const TextSlots& slots, int64_t length) const;

  std::optional<int64_t> most_tokens() const;

  // The call for these tokens alone, with the other parameters' defaults.
  Stack call_for(const TokenIds& ids) const;

 private:
  TextSlots slots_left_by(const Given& shared, const Given& given) const;
  TextCall call_of(const Tokens& tokens, const TextSlots& slots) const;
  Findings cut_of(const Tokens& tokens) const;
  void note_first(const TextCall& call, const TextSlots& slots, const std::string& detail, const Findings& findings,
                  Given& given, ValueReader& reader) const;
  int64_t prompt_length() const;
  TensorHint hint_of(size_t parameter) const;
  TextSlots slots_among(const std::vector<size_t>& open) const;
  at::Tensor input_for(size_t parameter, const TextSlots& slots, const Tokens& tokens) const;
  at::Tensor padded_input(const at::Tensor& input, size_t parameter, const TextSlots& slots, int64_t length) const;
  at::Tensor padded_positions(const at::Tensor& input, size_t parameter, const TextSlots& slots, int64_t length) const;
  int64_t required_length(const TextSlots& slots, int64_t count) const;
  bool has_lengths(const TextSlots& slots) const;
  std::optional<bool> pads_left(const TextSlots& slots) const;
  int64_t pad_id() const;

  std::function<Tokenizer()> load_;
  std::vector<c10::Argument> parameters_;
  std::string signature_;
  TensorHints hints_;
  TokenRules rules_;
  TextOptions options_;
  TextFraming framing_;
  mutable std::once_flag loading_;
  mutable std::optional<Tokenizer> tokenizer_;
  mutable std::optional<Error> failure_;
};

}  // namespace mpsrun
