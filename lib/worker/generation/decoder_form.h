// What the graph of a language model takes, and the few shapes in which it is called:
//
//   forward(ids: int64 [1, T], start: int64, rows: int64 [K], caches: a list of [..., C, D]) -> logits [1, K, V]
#pragma once

#include <array>

#include "data/text/components.h"
#include "graph/import/loaded_model.h"

namespace mpsrun {

// One call, for the tokens of a text from `start` on.
struct DecoderCall {
  int64_t start = 0;
  int64_t count = 1;
  int64_t length = 1;    // With padding. Later tokens never see it, and write over its keys.
  int64_t capacity = 0;  // Of the caches.
  bool wants_all_rows = false;

  int64_t end() const { return start + count; }

  // Calls of one shape share a plan, and the device's choice of kernels.
  using Shape = std::array<int64_t, 3>;
  Shape shape() const { return {length, wants_all_rows ? length : 1, capacity}; }

  at::Tensor ids(const TokenIds& tokens) const;
  at::Tensor rows() const;
};

class DecoderForm {
 public:
  // Throws BadModelFile if the graph has another form.
  explicit DecoderForm(LoadedModel& model);

  int64_t context() const { return context_; }
  int64_t most_tokens_in_call() const { return most_tokens_in_call_; }

  // Throws BadInput for an id that the model is known not to have. A GPU might read any memory for it.
  void require_known(const TokenIds& ids) const;

  // The tokens that a CPU gets through in about a second.
  int64_t tokens_for_cpu() const { return tokens_for_cpu_; }

  // The next call on the way from `start` to `end`, with caches of at least this capacity.
  DecoderCall next_call(int64_t start, int64_t end, int64_t least_capacity) const;

  // Zeros on the CPU, in the file's dtypes.
  std::vector<at::Tensor> blank_caches(int64_t capacity) const;

 private:
  int64_t capacity_for(int64_t tokens) const;

  std::vector<at::Tensor> caches_;  // Only their shapes and dtypes count.
  std::optional<int64_t> vocabulary_;
  int64_t context_ = 0;
  int64_t most_tokens_in_call_ = 0;
  int64_t tokens_for_cpu_ = 0;
};

Stack decoder_arguments(const at::Tensor& ids, const at::Tensor& start, const at::Tensor& rows,
                        const std::vector<at::Tensor>& caches);

// On the CPU.
Stack decoder_arguments(const DecoderCall& call, const TokenIds& tokens, const std::vector<at::Tensor>& caches);

// Zeros like this cache, with another capacity or dtype.
at::Tensor blank_cache(const at::Tensor& like, int64_t capacity, std::optional<c10::ScalarType> dtype = std::nullopt);

}  // namespace mpsrun
