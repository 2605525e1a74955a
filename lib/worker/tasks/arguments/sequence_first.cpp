#include "tasks/arguments/sequence_first.h"

#include "base/text.h"
#include "data/tensor/schema.h"
#include "device/device.h"
#include "tasks/arguments/token_uses.h"

namespace mpsrun {
namespace {

constexpr int64_t tokens_tried = 5;

struct Response {
  at::Tensor output;
  int64_t changed = 0;  // Its values that another token in the middle changes.

  bool mixes_tokens() const { return changed * tokens_tried > output.numel(); }
};

// One for each output that is a tensor. Throws what the model throws.
std::vector<Response> responses_to(const std::array<Stack, 2>& calls, const std::function<Leaves(const Stack&)>& run) {
  const Leaves first = run(calls[0]);
  const Leaves second = run(calls[1]);
  std::vector<Response> responses;
  for (size_t i = 0; i < first.size(); ++i) {
    if (!first[i].value.isTensor()) continue;
    const at::Tensor& output = first[i].value.toTensor();
    const at::Tensor is_same = output.isclose(second.at(i).value.toTensor(), 1e-5, 1e-8, true);
    responses.push_back({output, output.numel() - is_same.count_nonzero().item<int64_t>()});
  }
  return responses;
}

bool answers_each_token_alone(const Response& row, const Response& column) {
  const bool has_answer_for_each_token = row.output.dim() > 0 && row.output.size(0) == tokens_tried &&
                                         column.output.dim() > 0 && column.output.size(0) == 1 &&
                                         row.output.numel() == tokens_tried * column.output.numel();
  return !row.mixes_tokens() && (column.mixes_tokens() || has_answer_for_each_token);
}

// Gives it the same tokens as a row and as a column. A model that fails on either has shown nothing.
bool acts_sequence_first(LoadedModel& model, const TextBinder& binder, std::optional<int64_t> vocabulary) {
  const auto id_number = [&](int64_t number) { return (number + 3) % std::max<int64_t>(vocabulary.value_or(100), 1); };
  TokenIds ids;
  for (int64_t i = 0; i < tokens_tried; ++i) ids.push_back(id_number(i));
  const auto as_column = [](const at::Tensor& tensor) { return tensor.dim() == 2 ? tensor.t().contiguous() : tensor; };
  try {
    std::array<Stack, 2> calls{binder.call_for(ids)};
    ids[tokens_tried / 2] = id_number(tokens_tried);
    calls[1] = binder.call_for(ids);
    const auto run = [&model, module = model.take_module()](const Stack& call) {
      model.require_accepted(call);
      cpu_device().seed(0);
      return model.call(module, call, model.source().executor());
    };
    const std::vector<Response> rows = responses_to(calls, run);
    if (std::ranges::any_of(rows, &Response::mixes_tokens)) return false;
    for (Stack& call : calls) call = map_tensors(call, as_column);
    const std::vector<Response> columns = responses_to(calls, run);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (answers_each_token_alone(rows[i], columns.at(i))) return true;
    }
    return false;
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace

std::optional<Error> objection_to_rows(LoadedModel& model, const TensorHints& hints, const TextBinder& binder) {
  const std::vector<c10::Argument> parameters = parameters_of(model.schema());
  const auto with_role = [&](std::optional<TextRole> role) {
    return std::ranges::find_if(parameters, [&](const c10::Argument& parameter) {
      return hints.contains(parameter.name()) && hints.at(parameter.name()).role == role;
    });
  };
  auto ids = with_role(TextRole::Ids);
  if (ids == parameters.end()) ids = with_role(std::nullopt);
  if (ids == parameters.end()) return std::nullopt;
  const auto shown_by = [&](const std::string& evidence) {
    return Error(
        ExitCode::BadInput,
        concat("the model takes ", ids->name(), " sequence-first, as ", evidence,
               " shows, and mpsrun gives a text as a row"),
        concat("Save it in a wrapper that takes a row and transposes it, or give a column of token ids with -i ",
               ids->name(), "=FILE."));
  };
  const TensorHint& hint = hints.at(ids->name());
  const std::vector<int64_t>& shape = hint.traced_shape;
  if (shape.size() == 1) return std::nullopt;
  if (shape.size() == 2 && shape[0] > 1 && shape[1] == 1) return shown_by(concat("its example of ", shape[0], "x1"));
  if (is_read_sequence_first(static_cast<size_t>(ids - parameters.begin()), model.graph(), model.module()))
    return shown_by("a layer without batch_first");
  const bool example_is_row = shape.size() == 2 && shape[0] == 1 && shape[1] > 1;
  if (example_is_row || model.is_from_export() || !acts_sequence_first(model, binder, hint.embedding_rows))
    return std::nullopt;
  return shown_by("a trial with a column of tokens");
}

}  // namespace mpsrun
