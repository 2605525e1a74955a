#include "tasks/question/question.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include "base/text.h"

namespace mpsrun {
namespace {

constexpr int64_t most_tokens_in_answer = 15;

struct Span {
  double score = -1;
  int64_t first = 0;  // Of a window's tokens.
  int64_t last = 0;
};

// Two rows: for the start, and for the end.
std::optional<at::Tensor> logits_of_ends(const Leaves& outputs, int64_t length) {
  Leaves rows;
  for (const Leaf& leaf : outputs) {
    if (!leaf.value.isTensor() || !leaf.value.toTensor().is_floating_point()) continue;
    const at::Tensor& logits = leaf.value.toTensor();
    if (logits.numel() == length) rows.push_back({leaf.name, logits.flatten()});
    if (logits.dim() > 1 && logits.size(-1) == 2 && logits.numel() == 2 * length) return logits.flatten(0, -2).t();
  }
  if (rows.size() != 2) return std::nullopt;
  if (contains(rows[1].name, "start")) std::swap(rows[0], rows[1]);
  return at::stack({rows[0].value.toTensor(), rows[1].value.toTensor()});
}

Span likeliest_span(const at::Tensor& probabilities) {
  const auto values = probabilities.accessor<double, 2>();
  Span best;
  for (int64_t first = 0; first < values.size(1); ++first) {
    for (int64_t last = first; last < std::min(values.size(1), first + most_tokens_in_answer); ++last) {
      if (const double score = values[0][first] * values[1][last]; score > best.score) best = {score, first, last};
    }
  }
  return best;
}

// Some tokenizers see all of a text as one word, so a space ends one too.
TaskAnswer in_whole_words(Span span, const std::vector<PlacedToken>& tokens, const TextWindows& windows) {
  const auto continues_word = [&](int64_t i) {
    return i > 0 && i < std::ssize(tokens) && tokens[i].word == tokens[i - 1].word &&
           !windows.text_between(tokens[i - 1].end, tokens[i].end).starts_with(' ');
  };
  while (continues_word(span.first)) --span.first;
  while (continues_word(span.last + 1)) ++span.last;
  const int64_t start = tokens[span.first].start;
  const int64_t end = tokens[span.last].end;
  return {.text = windows.text_between(start, end), .score = span.score, .start = start, .end = end};
}

}  // namespace

std::optional<TaskAnswer> answer_to_question(const Leaves& outputs, const TextCalls& calls,
                                             const TextWindows& windows) {
  const std::optional<at::Tensor> logits = logits_of_ends(outputs, calls.total_length());
  if (!logits) return std::nullopt;
  Span best;
  size_t best_window = 0;
  int64_t done = 0;
  for (size_t i = 0; i < calls.all.size(); done += calls.all[i++].length) {
    const TextWindow& window = windows.all()[i];
    const at::Tensor own =
        logits->narrow(1, done, calls.all[i].length).slice(1, calls.all[i].first_token).to(at::kDouble);
    const at::Tensor passage =
        own.narrow(1, static_cast<int64_t>(window.call.last_text_start), static_cast<int64_t>(window.count));
    // A model points at its first token for a window without an answer, so that one shares in the softmax.
    const Span span = likeliest_span(at::cat({own.narrow(1, 0, 1), passage}, 1).softmax(1).slice(1, 1));
    if (span.score > best.score) std::tie(best, best_window) = std::pair(span, i);
  }
  if (best.score < 0) return std::nullopt;
  return in_whole_words(best, windows.tokens_of(windows.all()[best_window]), windows);
}

}  // namespace mpsrun
