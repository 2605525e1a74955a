#include "jobs/verdict.h"

#include "base/escaping.h"
#include "base/text.h"
#include "base/wording.h"
#include "measure/compare.h"
#include "measure/ties.h"
#include "model/source.h"
#include "passes/repairs.h"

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
      add_once(findings, {"nan_output", Severity::Warning, outputs[i].name + " has NaN, as it has on the CPU"});
    }
  }
}

// Every operator can be right and the outputs differ, if the model computes something else on the device.
void warn_of_questions_about_device(Graph& graph, Findings& findings) {
  static const std::set<std::string> questions{"prim::is_cpu", "prim::is_cuda", "prim::is_mps", "prim::type"};
  for (const Node* node : all_nodes(graph)) {
    if (!questions.contains(op_name(*node))) continue;
    add_once(findings, {"asks_device", Severity::Warning,
                        "the model asks which device it is on, and may compute something else there", where_of(*node)});
  }
}

}  // namespace

Criteria criteria_for(const Job& job, const Deployment& deployment) {
  return {precision_of(deployment.program(), deployment.inputs(), deployment.device()), job.comparison,
          !deployment.retypings().empty()};
}

Comparison compare_with_cpu(Subject& subject, const Call& call, const Program& tuned, const Deployment& deployment,
                            const Leaves& outputs, Progress& progress) {
  const Job& job = subject.job();
  Criteria criteria = criteria_for(job, deployment);
  if (!call.reference) return {};
  const Reference& reference = *call.reference;
  std::vector<LeafComparison> results = compare_leaves(outputs, reference.outputs, criteria);
  const auto differs = [&] { return overall_status(results) == Status::Mismatch; };

  for (uint64_t extra = 1; reference.drew_random_numbers && extra <= most_extra_seeds && (extra == 1 || differs());
       ++extra) {
    progress.enter(Stage::Cpu);
    mark_random_leaves(reference.outputs,
                       run_reference(subject, subject.take_module(), call.inputs, job.seed + extra).outputs, criteria);
    results = compare_leaves(outputs, reference.outputs, criteria);
  }

  Findings& findings = progress.report.findings;
  if (differs()) {
    progress.enter(Stage::Device);
    const auto replay =
        replay_ties({deployment.placement().program, deployment.device(), deployment.cast_inputs(call.inputs)},
                    {tuned, cpu_device(), call.inputs}, criteria.precision, job.seed);
    const auto after_ties = replay ? compare_leaves(outputs, replay->outputs, criteria) : results;
    if (replay && overall_status(after_ties) != Status::Mismatch) {
      for (const Node* node : replay->ties) {
        add_once(findings,
                 {"tie", Severity::Warning,
                  op_name(*node) + " chose other indices than the CPU, among scores that tie within tolerance",
                  where_of(*node), op_name(*node)});
      }
      const std::vector<LeafComparison> before = std::exchange(results, after_ties);
      for (size_t i = 0; i < std::min(before.size(), results.size()); ++i) {
        if (before[i].status == Status::Mismatch) results[i].message = "differs only through ties";
      }
    }
  }
  if (differs() && !deployment.device().is_cpu()) warn_of_questions_about_device(*tuned.graph, findings);
  warn_of_shared_nans(outputs, results, findings);
  return {overall_status(results), criteria.precision.name, results};
}

void require_match(const Comparison& comparison, const Job& job) {
  const auto first = std::ranges::find(comparison.outputs, Status::Mismatch, &LeafComparison::status);
  if (first == comparison.outputs.end()) return;
  std::string hint;
  if (first->passing_atol) {
    hint = concat("The largest error is ", format_number(first->max_abs_error.value_or(0), 2), "; --atol ",
                  shell_quote(concat(first->name, '=', format_number(*first->passing_atol, 2))), " would pass.");
  }
  if (first->against == Baseline::Cpu) {
    hint += concat(hint.empty() ? "" : "\n",
                   job.repair ? "--repair found no remedy. mpsrun diff says more."
                              : "mpsrun diff names the first operator that disagrees, and --repair works around it.");
  }
  throw Error(ExitCode::Mismatch,
              concat(first->name, " does not match ", first->against == Baseline::Cpu ? "the CPU's" : job.expect, ": ",
                     first->message),
              hint);
}

}  // namespace mpsrun
