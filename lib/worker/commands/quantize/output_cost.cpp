#include "commands/quantize/output_cost.h"

#include "base/text.h"
#include "base/wording.h"
#include "commands/batch/item_binder.h"
#include "commands/options.h"
#include "commands/quantize/samples.h"
#include "commands/quantize/savings.h"
#include "data/tensor/dtype.h"
#include "graph/import/inspection.h"
#include "graph/runtime/exceptions.h"
#include "graph/runtime/model_output.h"
#include "measure/compare/agreement.h"
#include "tasks/arguments/task.h"

namespace mpsrun {
namespace {

constexpr int64_t most_items_measured = 16;

// Pairs that the original scores alike have no order to keep.
std::optional<double> share_in_same_order(const std::vector<std::pair<double, double>>& scores) {
  double ordered = 0;
  double kept = 0;
  for (const auto& [original, quantized] : scores) {
    for (const auto& [lower, its_quantized] : scores) {
      ordered += original > lower ? 1 : 0;
      kept += original > lower && quantized > its_quantized ? 1 : 0;
    }
  }
  return ordered > 0 ? std::optional(kept / ordered) : std::nullopt;
}

// Items that the model does not take are left out.
std::vector<Stack> inputs_of(const std::vector<Item>& items, const ItemBinder& binder) {
  std::vector<Stack> all;
  for (const Item& item : items) {
    BoundItem bound = binder.bind(item);
    if (!bound.error) all.push_back(std::move(bound.arguments.values));
  }
  return all;
}

bool measure_on(const std::vector<Stack>& sample, const std::string& noun, OutputCost& cost) {
  if (sample.empty()) return false;
  for (const Stack& inputs : sample) cost.add(inputs);
  cost.call_them(count_of(sample.size(), "built-in " + noun), true);
  return true;
}

// False if the model takes neither texts nor recordings.
bool measure_on_built_in_sample(LoadedModel& model, const Job& job, Context& context) {
  const InputContext inputs = input_context(model, input_options(job));
  const bool hears = inputs.task == Task::Transcribe;
  if (!hears && !inputs.text->has_tokenizer()) return false;
  const ItemBinder binder(model, job, cpu_device());
  const TemporaryFolder folder;
  OutputCost cost(model, job, context);
  if (hears) return measure_on(inputs_of({sample_recording(folder)}, binder), "recording", cost);
  if (inputs.task == Task::Question) return measure_on(inputs_of(sample_pairs(), binder), "pair", cost);
  if (!measure_on(inputs_of(sample_sentences(), binder), "sentence", cost)) return false;
  if (!cost.gives_one_score()) return true;
  OutputCost of_pairs(model, job, context);
  measure_on(inputs_of(sample_pairs(), binder), "pair", of_pairs);
  return true;
}

}  // namespace

Finding unknown_cost(const std::exception& error) {
  const auto* own = dynamic_cast<const Error*>(&error);
  return {.kind = FindingKind::CostUnknown,
          .severity = Severity::Warning,
          .message = "the cost of --quantize was not measured on an input: " +
                     (own != nullptr ? own->problem() : explain_exception(error)).message};
}

OutputCost::OutputCost(LoadedModel& model, const Job& job, Context& context)
    : context_(context),
      original_model_(model.load_original(context)),
      original_(*original_model_),
      quantized_(model),
      seed_(job.seed),
      keeps_state_(!state_in(model).empty()),
      has_classes_(stated_task(model, job.answer.task).task != Task::Embed && job.text.classes.empty()) {}

void OutputCost::add(const Stack& inputs) {
  if (tried_++ >= most_items_measured) return;
  try {
    measure(inputs);
  } catch (const std::exception& error) {
    add_once(context_.report.findings, unknown_cost(error));
    return;
  }
  ++cost_.items;
  if (rows_.rows > 0) cost_.top_agreement = static_cast<double>(rows_.rows_agreeing) / static_cast<double>(rows_.rows);
  cost_.rank_agreement = share_in_same_order(scores_);
  call_them(cost_.items == 1 ? "your first item" : concat("your first ", cost_.items, " items"), false);
}

void OutputCost::call_them(std::string sample, bool is_built_in) {
  cost_.sample = std::move(sample);
  cost_.is_built_in = is_built_in;
  if (cost_.items > 0 && context_.report.quantization) context_.report.quantization->cost = cost_;
}

void OutputCost::measure(const Stack& inputs) {
  if (keeps_state_) {
    original_.reset_state();
    quantized_.reset_state();
  }
  ModelOutput::mute();
  const Leaves first = original_.run(inputs, seed_).outputs;
  const Leaves second = quantized_.run(inputs, seed_).outputs;
  const std::vector<OutputAgreement> outputs = measure_agreement(first, second);
  const std::vector<std::string> single = outputs_of_one_number(first);
  const auto is_floating = [&](const OutputAgreement& output) {
    const c10::IValue& value = std::ranges::find(first, output.name, &Leaf::name)->value;
    return value.isDouble() || (value.isTensor() && is_inexact(value.toTensor()));
  };
  const auto is_untouched = [&](const OutputAgreement& output) {
    return is_floating(output) && output.max_abs_error == 0;
  };
  // As where the result of a layer only goes into the state, or into an input.
  if (std::ranges::all_of(outputs, is_untouched))
    throw Error(ExitCode::BadInput, "the rounding does not reach any output of that call");
  for (const OutputAgreement& output : outputs) {
    if (!is_floating(output)) continue;
    cost_.max_abs_error = std::max(cost_.max_abs_error.value_or(0), output.max_abs_error);
    if (std::ranges::count(single, output.name) == 0)
      cost_.min_cosine = std::min(cost_.min_cosine.value_or(1), output.min_cosine);
  }
  if (outputs.empty() || !has_classes_) return;
  rows_.rows += outputs.front().rows;
  rows_.rows_agreeing += outputs.front().rows_agreeing;
  if (first.size() != 1 || !first.front().value.isTensor() || outputs.front().rows > 0) return;
  const at::Tensor scores = first.front().value.toTensor();
  const at::Tensor others = second.front().value.toTensor();
  if (scores.numel() == 1 && !scores.is_complex()) scores_.emplace_back(scores.item<double>(), others.item<double>());
}

void report_cost(LoadedModel& model, const Call& call, const Job& job, Context& context) {
  if (!has_cost_to_report(context)) return;
  context.enter(Stage::Cpu);
  const bool is_given = !job.inputs.empty() || !job.text.texts.empty();
  if (!is_given && measure_on_built_in_sample(model, job, context)) return;
  OutputCost cost(model, job, context);
  cost.add(call.inputs);
  const char* own = call.prepared.is_example ? "the file's one sample, which may be noise" : "one random input";
  cost.call_them(is_given ? "your one input" : own, !is_given);
}

}  // namespace mpsrun
