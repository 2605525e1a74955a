#include "jobs/verdict.h"

#include "measure/compare.h"
#include "measure/ties.h"
#include "model/source.h"
#include "passes/repairs.h"
#include "protocol/text.h"

namespace mpsrun {
namespace {

// A random leaf with few possible values can repeat under another seed.
constexpr uint64_t most_extra_seeds = 8;

Criteria criteria_for(const Job& job, const Deployment& deployment) {
  return {precision_of(deployment.program(), deployment.inputs(), deployment.device()), job.comparison,
          !deployment.retypings().empty()};
}

void mark_random_leaves(const Leaves& first, const Leaves& second, Criteria& criteria) {
  for (const LeafComparison& leaf : compare_leaves(second, first, {Precision::of(at::kDouble)})) {
    if (leaf.status == Status::Mismatch) criteria.random_leaves.insert(leaf.name);
  }
}

void warn_of_shared_nans(const Leaves& outputs, const std::vector<LeafComparison>& results, Findings& findings) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const c10::IValue& value = outputs[i].value;
    if (results[i].status == Status::Match && value.isTensor() && value.toTensor().isnan().any().item<bool>()) {
      findings.push_back({"nan_output", Severity::Warning, outputs[i].name + " has NaN, as it has on the CPU"});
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

Comparison compare_with_cpu(Subject& subject, const Call& call, const Program& tuned, const Deployment& deployment,
                            Progress& progress) {
  const Job& job = subject.job();
  Criteria criteria = criteria_for(job, deployment);
  if (!call.reference) return {};
  const Reference& reference = *call.reference;
  std::vector<LeafComparison> results = compare_leaves(deployment.outputs(), reference.outputs, criteria);
  const auto differs = [&] { return overall_status(results) == Status::Mismatch; };

  for (uint64_t extra = 1; reference.drew_random_numbers && extra <= most_extra_seeds && (extra == 1 || differs());
       ++extra) {
    progress.enter(Stage::Cpu);
    mark_random_leaves(reference.outputs, run_reference(subject, call.inputs, job.seed + extra).outputs, criteria);
    results = compare_leaves(deployment.outputs(), reference.outputs, criteria);
  }

  Findings& findings = progress.report.findings;
  if (differs()) {
    progress.enter(Stage::Device);
    const auto replay = replay_ties({deployment.placement().program, deployment.device(), deployment.inputs()},
                                    {tuned, cpu_device(), call.inputs}, criteria.precision, job.seed);
    const auto after_ties = replay ? compare_leaves(deployment.outputs(), replay->outputs, criteria) : results;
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
  warn_of_shared_nans(deployment.outputs(), results, findings);
  return {overall_status(results), criteria.precision.name, results};
}

void compare_with_expected(const Job& job, const std::vector<NamedTensor>& expected, const Deployment& deployment,
                           Comparison& comparison) {
  Leaves actual = deployment.outputs();
  std::erase_if(actual, [](const Leaf& leaf) { return !leaf.value.isTensor(); });
  const auto leaf_named = [&](const std::string& name) {
    return std::ranges::find_if(actual,
                                [&](const Leaf& leaf) { return leaf.name == name || leaf.name == "output." + name; });
  };
  const bool by_name =
      std::ranges::any_of(expected, [&](const NamedTensor& array) { return leaf_named(array.name) != actual.end(); });

  Leaves wanted;
  for (const auto& [name, tensor] : expected) {
    const auto leaf = by_name ? leaf_named(name)
                              : actual.begin() + static_cast<std::ptrdiff_t>(std::min(wanted.size(), actual.size()));
    const std::string own_name = name.empty() ? concat("arr_", wanted.size()) : name;
    wanted.push_back({leaf == actual.end() ? own_name : leaf->name, tensor});
  }
  Criteria criteria = criteria_for(job, deployment);
  criteria.floats_may_differ_in_dtype = true;
  for (LeafComparison& leaf : compare_leaves(actual, wanted, criteria)) {
    leaf.against = Baseline::Expected;
    comparison.outputs.push_back(leaf);
  }
  comparison.precision = criteria.precision.name;
  comparison.status = overall_status(comparison.outputs);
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
