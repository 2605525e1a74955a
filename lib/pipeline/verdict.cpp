#include "pipeline/verdict.h"

#include "base/escaping.h"
#include "base/text.h"
#include "base/wording.h"
#include "ir/source_lines.h"
#include "measure/compare/compare.h"
#include "measure/compare/ties.h"

namespace mpsrun {
namespace {

// A random leaf with few possible values can repeat under another seed.
constexpr uint64_t most_extra_seeds = 8;

void mark_random_leaves(const Leaves& first, const Leaves& second, Criteria& criteria) {
  for (const LeafComparison& leaf : compare_leaves(second, first, {Precision::of(at::kDouble)})) {
    if (leaf.status == Status::Mismatch) criteria.random_leaves.insert(leaf.name);
  }
}

void warn_of_shared_nans(const Leaves& outputs, const std::vector<LeafComparison>& results, Findings& findings) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const c10::IValue& value = outputs[i].value;
    if (results[i].status == Status::Match && value.isTensor() && value.toTensor().isnan().any().item<bool>()) {
      add_once(findings,
               {FindingKind::NanOutput, Severity::Warning, outputs[i].name + " has NaN, as it has on the CPU"});
    }
  }
}

bool asks_about_device(const Node* node) {
  static const std::set<std::string> questions{"prim::is_cpu", "prim::is_cuda", "prim::is_mps", "prim::type"};
  return questions.contains(op_name(*node));
}

// Every operator can be right and the outputs differ, if the model computes something else on the device.
void warn_of_questions_about_device(Graph& graph, Findings& findings) {
  for (const Node* node : all_nodes(graph)) {
    if (!asks_about_device(node)) continue;
    add_once(findings, {FindingKind::AsksDevice, Severity::Warning,
                        "the model asks which device it is on, and may compute something else there", where_of(*node)});
  }
}

// Runs on the CPU again with the device's choices among equal scores. If the outputs then match, that is the result.
void explain_by_ties(const Call& call, const AdaptedModel& adapted, const Leaves& outputs, const Criteria& criteria,
                     uint64_t seed, std::vector<LeafComparison>& results, Findings& findings) {
  const auto replay = replay_ties({adapted.placed.program, *adapted.device, adapted.cast_inputs(call.inputs)},
                                  {adapted.frozen, cpu_device(), call.inputs}, criteria.precision, seed);
  if (!replay) return;
  std::vector<LeafComparison> after_ties = compare_leaves(outputs, replay->outputs, criteria);
  if (overall_status(after_ties) == Status::Mismatch) return;
  for (const Node* node : replay->ties) {
    add_once(findings, {FindingKind::Tie, Severity::Warning,
                        op_name(*node) + " chose other indices than the CPU, among scores that tie within tolerance",
                        where_of(*node), op_name(*node)});
  }
  for (size_t i = 0; i < std::min(results.size(), after_ties.size()); ++i) {
    if (results[i].status == Status::Mismatch) after_ties[i].message = "differs only through ties";
  }
  results = after_ties;
}

}  // namespace

Criteria criteria_for(const AdaptedModel& adapted, const ComparisonOptions& options, const Device& device) {
  // A model that knows MPS takes float64 only elsewhere.
  const bool may_pick_dtype =
      !adapted.device->holds(at::kDouble) && std::ranges::any_of(all_nodes(*adapted.program.graph), asks_about_device);
  return {.precision = precision_of(adapted.program, adapted.inputs, device),
          .options = options,
          .floats_may_differ_in_dtype = !adapted.casts.empty() || may_pick_dtype,
          .precision_of_outputs = precision_of_outputs(adapted.program, adapted.inputs, device)};
}

Verdict compare_with_cpu(LoadedModel& model, const Call& call, const AdaptedModel& adapted, const Leaves& outputs,
                         const ComparisonOptions& options, const Progress& progress,
                         const std::set<std::string>& known_random) {
  if (!call.reference) return {};
  const Reference& reference = *call.reference;
  Criteria criteria = criteria_for(adapted, options);
  criteria.random_leaves = known_random;
  std::vector<LeafComparison> results = compare_leaves(outputs, reference.outputs, criteria);
  const auto differs = [&] { return overall_status(results) == Status::Mismatch; };

  const bool may_have_more_random_outputs = reference.drew_random_numbers && (known_random.empty() || differs());
  for (uint64_t extra = 1; may_have_more_random_outputs && extra <= most_extra_seeds; ++extra) {
    progress.enter(Stage::Cpu);
    mark_random_leaves(reference.outputs, CpuReference(model).run(call.inputs, reference.seed + extra).outputs,
                       criteria);
    results = compare_leaves(outputs, reference.outputs, criteria);
    if (!differs()) break;
  }

  Findings findings;
  if (differs()) {
    progress.enter(Stage::Device);
    explain_by_ties(call, adapted, outputs, criteria, reference.seed, results, findings);
  }
  if (differs() && !adapted.device->is_cpu()) warn_of_questions_about_device(*adapted.frozen.graph, findings);
  warn_of_shared_nans(outputs, results, findings);
  return {{overall_status(results), criteria.precision.name, results}, findings};
}

std::set<std::string> random_outputs_in(const Comparison& comparison) {
  std::set<std::string> names;
  for (const LeafComparison& leaf : comparison.outputs) {
    if (leaf.status == Status::Random) names.insert(leaf.name);
  }
  return names;
}

void require_match(const Comparison& comparison, bool tried_repair, const std::string& expected_file) {
  const auto first = std::ranges::find(comparison.outputs, Status::Mismatch, &LeafComparison::status);
  if (first == comparison.outputs.end()) return;
  std::string hint;
  if (first->passing_atol) {
    hint = concat("The largest error is ", format_number(first->max_abs_error.value_or(0), 2), "; --atol ",
                  shell_quote(concat(first->name, '=', format_number(*first->passing_atol, 2))), " would pass.");
  }
  if (first->against == Baseline::Cpu) {
    hint += concat(hint.empty() ? "" : "\n",
                   tried_repair ? "--repair found no remedy. mpsrun diff says more."
                                : "mpsrun diff names the first operator that disagrees, and --repair works around it.");
  }
  throw Error(ExitCode::Mismatch,
              concat(first->name, " does not match ", first->against == Baseline::Cpu ? "the CPU's" : expected_file,
                     ": ", first->message),
              hint);
}

}  // namespace mpsrun
