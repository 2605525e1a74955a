// What the graph of a language model takes, and the few shapes in which it is called:
//
//   forward(ids: int64 [1, T], start: int64, rows: int64 [K], caches: a list of [..., C, D]) -> logits [1, K, V]
//
// One that writes from a source takes its encoder's outputs too, as a fifth parameter. Where the first dimension of the
// ids and the caches is dynamic, one call takes all beams of a search.
#pragma once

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
  int64_t beams = 1;
  int64_t source_values = 0;

  int64_t end() const { return start + count; }

  // Calls of one shape share a plan, and the device's choice of kernels.
  using Shape = std::vector<int64_t>;
  Shape shape() const { return {length, wants_all_rows ? length : 1, capacity, beams, source_values}; }

  at::Tensor ids(const TokenIds& tokens) const;
  at::Tensor rows() const;
};

class DecoderForm {
 public:
  // Throws BadModelFile if the graph has another form.
  explicit DecoderForm(LoadedModel& model);

  int64_t context() const { return context_; }
  int64_t most_tokens_in_call() const { return most_tokens_in_call_; }
  bool takes_beams() const { return takes_beams_; }
  bool takes_source() const { return !source_.empty(); }

  // Of the source that it was exported with. Only their shapes and dtypes count.
  const std::vector<at::Tensor>& sample_source() const { return source_; }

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
  std::vector<at::Tensor> source_;
  bool takes_beams_ = false;
  std::optional<int64_t> vocabulary_;
  int64_t context_ = 0;
  int64_t most_tokens_in_call_ = 0;
  int64_t tokens_for_cpu_ = 0;
};

Stack decoder_arguments(const at::Tensor& ids, const at::Tensor& start, const at::Tensor& rows,
                        const std::vector<at::Tensor>& caches, const std::vector<at::Tensor>& source);

// On the CPU. Each beam of the call gets a copy of these caches.
Stack decoder_arguments(const DecoderCall& call, const TokenIds& tokens, std::vector<at::Tensor> caches,
                        const std::vector<at::Tensor>& source);

// Of a dimension of an input, counted from its end.
std::optional<int64_t> largest_size(const LoadedModel& model, size_t input, size_t from_end);

// Zeros like this cache, with another capacity or dtype.
at::Tensor blank_cache(const at::Tensor& like, int64_t capacity, std::optional<c10::ScalarType> dtype = std::nullopt);

}  // namespace mpsrun
