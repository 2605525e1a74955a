// A text as the tensors that a model takes.
#pragma once

#include <mutex>

#include "inputs/bind.h"
#include "text/tokenizer.h"

namespace mpsrun {

// The numbers of tokens that a model takes.
struct TokenRange {
  int64_t least = 0;
  std::optional<int64_t> most{};
};

// For any thread. Its members throw BadInput.
class TextBinder {
 public:
  // `load` is called when the first text needs it. Without one, the model has no tokenizer.
  TextBinder(std::function<Tokenizer()> load, const c10::FunctionSchema& schema, TensorHints hints, TokenRange accepted,
             std::optional<int64_t> max_tokens, std::string prompt);

  bool has_tokenizer() const { return load_ != nullptr; }

  // Fills the ids, the mask and the type ids, where `given` and `shared` leave them open.
  void bind(const std::vector<TextParts>& texts, const Given& shared, Given& given, ValueReader& reader) const;

  // The call with `length` tokens. Its mask hides those that are added, which are `pad_id` or else the tokenizer's own.
  Stack padded(Stack values, const TextSlots& slots, int64_t length,
               std::optional<int64_t> pad_id = std::nullopt) const;

  std::optional<int64_t> most_tokens() const;

 private:
  const Tokenizer& tokenizer() const;
  TextSlots slots_among(const std::vector<size_t>& open) const;
  TensorHint hint_of(size_t parameter) const;
  at::Tensor as_input(TokenIds numbers, int64_t length, int64_t filler, size_t parameter) const;

  std::function<Tokenizer()> load_;
  std::vector<c10::Argument> parameters_;
  std::string signature_;
  TensorHints hints_;
  TokenRange accepted_;
  std::optional<int64_t> max_tokens_;
  std::string prompt_;
  mutable std::once_flag loading_;
  mutable std::optional<Tokenizer> tokenizer_;
  mutable std::optional<Error> failure_;
};

}  // namespace mpsrun
