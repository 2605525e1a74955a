#include <nlohmann/json.hpp>

#include "base/escaping.h"
#include "base/text.h"
#include "commands/commands.h"
#include "commands/compare/transcripts.h"
#include "commands/generate/commands.h"
#include "graph/runtime/exceptions.h"
#include "graph/runtime/model_output.h"
#include "measure/compare/agreement.h"
#include "protocol/codec.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

constexpr Schedule usual_schedule{.warmup_ms = 250, .rounds = 6, .round_ms = 150};

// Whether `own` holds the values that the first model got as `first`, where that may have rounded them.
bool is_same_input(const at::Tensor& own, const at::Tensor& first) {
  if (own.sizes() != first.sizes() || own.is_complex() != first.is_complex()) return false;
  const at::Tensor rounded = own.to(first.scalar_type());
  const bool may_be_clamped = own.is_floating_point() && first.is_floating_point();
  const at::Tensor clamped = may_be_clamped ? retyped({own}, {first.scalar_type()}).front().toTensor() : rounded;
  return rounded.eq(first)
      .logical_or(clamped.eq(first))
      .logical_or(own.isnan().logical_and(first.isnan()))
      .all()
      .item<bool>();
}

// Each model reads what the user gave, and prepares a photo, a recording or a text, in its own way. Any other values
// are the first model's, since two files have other samples.
Stack inputs_of_second(const Call& first, ComparedSide& second, const Item& item) {
  std::vector<at::Tensor> own;
  try {
    own = tensors_in(second.bind(item).inputs);
  } catch (const Error&) {
    return first.inputs;  // The second file need not tell its inputs.
  }
  if (own.size() != tensors_in(first.inputs).size()) return first.inputs;
  size_t next = 0;
  return map_tensors(first.inputs, [&](const at::Tensor& tensor) {
    const at::Tensor& like = own[next++];
    if (is_same_input(like, tensor)) return like;
    return like.is_floating_point() && tensor.is_floating_point() ? tensor.to(like.scalar_type()) : tensor;
  });
}

bool is_boolean(const Leaf& leaf) {
  return leaf.value.isBool() || (leaf.value.isTensor() && leaf.value.toTensor().scalar_type() == at::kBool);
}

std::string agreement_members(const Leaves& first, const Leaves& second) {
  return concat(R"("outputs":)", to_json_line(measure_agreement(first, second)), R"(,"single":[)",
                join(texts_of(outputs_of_one_number(first), json_string), ","), R"(],"only_booleans":)",
                std::ranges::all_of(first, is_boolean) ? "true" : "false");
}

bool have_same_shapes(const Leaves& first, const Leaves& second) {
  return std::ranges::equal(first, second, [](const Leaf& a, const Leaf& b) {
    return !a.value.isTensor() || !b.value.isTensor() || a.value.toTensor().sizes() == b.value.toTensor().sizes();
  });
}

// Transcribers with other tokens or other frames have only their texts in common.
std::string members_for(const Item& item, ComparedSide& first, ComparedSide& second) {
  const Call call = first.bind(item);
  const ComparedSide::Whole one = first.run_whole(call, true);
  const ComparedSide::Whole other = call.prepared.depends_on_model()
                                        ? second.run_whole(second.bind(item), true)
                                        : ComparedSide::Whole{second.run(inputs_of_second(call, second, item))};
  const auto agreement = [&] {
    return agreement_members(first.judged(one.outputs, call.prepared), second.judged(other.outputs, call.prepared));
  };
  if (!item.label.empty()) {
    const Json are_right{first.has_right_label(one.outputs, call.prepared, item.label),
                         second.has_right_label(other.outputs, call.prepared, item.label)};
    return concat(R"("has_right_label":)", print_json(are_right), ',', agreement());
  }
  if (!one.transcript || !other.transcript) return agreement();
  const std::string words = word_error_members(*one.transcript, *other.transcript);
  return have_same_shapes(one.outputs, other.outputs) ? concat(words, ',', agreement()) : words;
}

ItemResult compare_on(const Item& item, ComparedSide& first, ComparedSide& second) {
  try {
    return {item.index, concat(R"({"id":)", item.id, ',', members_for(item, first, second), '}')};
  } catch (const Error& error) {
    return failed_result(item, error);
  } catch (const std::exception& error) {
    return failed_result(item, Error(ExitCode::FailsOnDevice, explain_exception(error)));
  }
}

void time_both(ComparedSide& first, ComparedSide& second, const TimingOptions& timing, ModelComparison& result) {
  const std::optional<TimedCall> one = first.timed_call();
  const std::optional<TimedCall> other = second.timed_call();
  if (!one || !other) return;
  Schedule schedule = usual_schedule;
  schedule.warmup_calls = timing.warmup;
  schedule.calls = timing.iterations;
  schedule.rounds = std::clamp(timing.iterations.value_or(schedule.rounds), 2, schedule.rounds);
  const std::vector<Samples> samples = time_interleaved({*one, *other}, schedule);
  for (size_t i = 0; i < samples.size(); ++i) result.models[i].median_ms = quantile(samples[i].times_ms, 0.5);
  result.speedup = paired_ratio(samples[0].round_medians_ms, samples[1].round_medians_ms);
}

}  // namespace

// It takes items as a batch does, and answers each with how near the outputs are. lib/supervisor/batch adds those up.
void compare_models(const Job& job, Context& context) {
  OpenedSide a = open_side(job.compared.at(0), context);
  OpenedSide b = open_side(job.compared.at(1), context);
  const bool generates = generates_text(a.model, job.answer.task);
  const bool other_generates = generates_text(b.model, job.answer.task);
  if ((generates || other_generates) && (transcribes(a) || transcribes(b))) {
    if (transcribes(a) != transcribes(b))
      throw Error(ExitCode::BadInput, "one of the models transcribes, and the other does not");
    compare_transcripts(a, b, context);
    return;
  }
  if (generates != other_generates)
    throw Error(ExitCode::BadInput, "one of the models generates text, and the other does not");
  if (generates) {
    compare_generation(a, b, context);
    return;
  }
  ComparedSide first(a, context);
  ComparedSide second(b, context);
  Report& report = context.report;
  remove_repeats(report.findings);
  ModelComparison& result = report.compare.emplace(ModelComparison{.models = {first.describe(), second.describe()}});
  context.enter(Stage::Items);
  while (const std::optional<Item> item = context.orders().pop().value_or(Order()).item) {
    if (item->sets_columns) {
      first.binder().learn_columns(*item);
      second.binder().learn_columns(*item);
      continue;
    }
    context.send({.answer = compare_on(*item, first, second)});
    ModelOutput::mute();
  }
  for (const ComparedSide* side : {&first, &second}) report_plans(side->plan_uses(), report);
  time_both(first, second, job.timing, result);
}

}  // namespace mpsrun
