#include "data/inputs/text_calls.h"

#include <ATen/ops/cat.h>

#include "base/text.h"

namespace mpsrun {

std::vector<c10::IValue> TextCalls::arguments_of(size_t index, std::vector<c10::IValue> first) const {
  for (size_t i = 0; i < first.size(); ++i) first[i] = all.at(index).inputs.at(i).value_or(first[i]);
  return first;
}

Leaves TextCalls::joined(const std::vector<Leaves>& outputs) const {
  Leaves whole = outputs.front();
  for (size_t i = 0; outputs.size() > 1 && i < whole.size(); ++i) {
    if (!whole[i].value.isTensor()) continue;
    const at::Tensor first = whole[i].value.toTensor();
    const bool follows_tokens = windows && first.dim() > 1 && first.size(1) == all.front().length;
    try {
      std::vector<at::Tensor> parts;
      parts.reserve(outputs.size());
      for (const Leaves& own : outputs) {
        const at::Tensor& part = own.at(i).value.toTensor();
        parts.push_back(part.dim() == 0 ? part.unsqueeze(0) : part);
      }
      whole[i].value = at::cat(parts, follows_tokens ? 1 : 0);
    } catch (const std::exception&) {
      throw Error(
          ExitCode::BadInput,
          concat("the text takes ", outputs.size(), " calls, whose shapes of ", whole[i].name, " cannot be joined"),
          "Export a model that gives only its logits.");
    }
  }
  return whole;
}

Leaves TextCalls::run_rest(const std::vector<c10::IValue>& first, const Leaves& first_outputs,
                           const std::function<Leaves(const std::vector<c10::IValue>&)>& call) const {
  std::vector<Leaves> outputs{first_outputs};
  for (size_t i = 1; i < all.size(); ++i) outputs.push_back(call(arguments_of(i, first)));
  return joined(outputs);
}

int64_t TextCalls::total_length() const {
  int64_t length = 0;
  for (const TextCall& call : all) length += call.length;
  return length;
}

}  // namespace mpsrun
