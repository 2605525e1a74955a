#include "base/text.h"
#include "device/mps_rules.h"
#include "formats/nested.h"
#include "jobs/jobs.h"
#include "jobs/opening.h"
#include "jobs/plain_recipe.h"
#include "jobs/refusals.h"
#include "jobs/repair.h"
#include "model/source.h"
#include "passes/equivalents.h"
#include "passes/intercept.h"
#include "passes/repairs.h"
#include "passes/retype.h"
#include "passes/scan.h"

namespace mpsrun {
namespace {

// Nothing if no -i was given and the file does not tell enough.
std::optional<Call> bind_if_possible(Subject& subject, Progress& progress) {
  try {
    return bind_and_run_reference(subject, progress);
  } catch (const Error& error) {
    if (error.code() != ExitCode::BadInput || !subject.job().inputs.empty()) throw;
    progress.report.inputs.reset();
    progress.report.findings.push_back(
        {.kind = "scan_only",
         .severity = Severity::Warning,
         .message = "there were no inputs, so the graph was only scanned: " + error.problem().message,
         .hint = "Give them with -i, to check limits that depend on shapes too."});
    return std::nullopt;
  }
}

void warn_of_hazards(const Deployment& deployment, uint64_t seed, Findings& findings) {
  run_intercepted(deployment.placement().program, deployment.device(), deployment.inputs(), seed,
                  [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
                    const bool on_device = !std::ranges::all_of(tensors_in(stack), &at::Tensor::is_cpu);
                    const std::string op = op_name(node);
                    if (const auto hazard = on_device ? mps_rules::known_hazard(node.schema(), stack) : std::nullopt) {
                      add_once(findings, {"silent_hazard", Severity::Warning,
                                          concat(op, " has given wrong numbers on MPS for ", hazard->description),
                                          where_of(node), op, hazard->remedy});
                    }
                    kernel(stack);
                    if (const auto limit = on_device && !stack.empty() && stack[0].isTensor()
                                               ? mps_rules::result_limit(node.schema(), stack[0].toTensor())
                                               : std::nullopt) {
                      add_once(findings, {"needs_newer_macos", Severity::Warning,
                                          concat(op, " depends on the version: ", limit->reason), where_of(node), op,
                                          "Name the target with --macos."});
                    }
                  });
}

bool mentions(const Findings& findings, const Node& node) {
  const std::string where = where_of(node);
  return std::ranges::any_of(
      findings, [&](const Finding& finding) { return finding.op == op_name(node) && finding.where == where; });
}

void warn_of_untaken_branches(const Survey& scanned, Findings& findings) {
  for (const Refusal& refusal : scanned.refusals) {
    const Node& node = *refusal.node;
    if (refusal.own_choice || node.owningBlock()->owningNode() == nullptr || mentions(findings, node)) continue;
    findings.push_back(
        {"untaken_branch", Severity::Warning,
         concat(op_name(node), " is refused in a branch that these inputs do not take: ", refusal.reason),
         where_of(node), op_name(node), python_remedy(refusal)});
  }
}

void warn_of_unknown_sizes(const Program& program, Findings& findings) {
  for (const Node* node : all_nodes(*program.graph)) {
    if (!is_operator(*node) || !mps_rules::can_be_silently_wrong(node->schema()) || mentions(findings, *node)) continue;
    findings.push_back({"silent_hazard", Severity::Warning,
                        op_name(*node) + " is silently wrong on MPS for sizes that do not divide", where_of(*node),
                        op_name(*node), "Keep the input's size a multiple of the output's."});
  }
}

// Without a run, whatever needed a repair is taken to break the plain recipe.
std::optional<Problem> first_repair(const Findings& findings) {
  const auto found = std::ranges::find_if(findings, [](const Finding& finding) {
    return (finding.severity == Severity::Repaired || finding.severity == Severity::Error) &&
           finding.kind != "saved_on_gpu";
  });
  return found == findings.end() ? std::nullopt
                                 : std::optional(Problem{.message = found->message, .where = found->where});
}

}  // namespace

void check_model(const Job& job, Progress& progress) {
  Report& report = progress.report;
  const std::unique_ptr<Device> device = open_reported_device("mps-emulated", job, progress);
  Subject subject(job, progress);
  const std::optional<Call> call = bind_if_possible(subject, progress);
  const Program tuned = prepare_program(subject, call ? std::optional(call->inputs) : std::nullopt, *device, progress);

  Program whole = with_equivalents(tuned, *device, report.findings);
  const Stack inputs = call ? call->inputs : assumed_inputs(whole);
  if (!call && (job.float64 == Float64Policy::Cast || !job.dtype.empty()))
    retype(whole, nullptr, *device, {at::kFloat, true}, report.findings);
  const Survey scanned = scan(whole, inputs, *device);

  // A refusal does not end the check, which lists everything at once.
  std::optional<Error> failure;
  try {
    if (call) {
      const auto deployment = deploy_and_compare(subject, *call, tuned, *device, progress);
      warn_of_hazards(*deployment, job.seed, report.findings);
      require_match(report.comparison.value_or(Comparison()), job);
    } else {
      settle_refusals(scanned, subject, {}, *device, {}, report.findings);
    }
  } catch (const Error& error) {
    failure = error;
  }
  if (call) warn_of_untaken_branches(scanned, report.findings);
  warn_of_unknown_sizes(whole, report.findings);

  progress.enter(Stage::Device);
  const std::optional<Problem> plain =
      call ? try_plain_recipe(subject, call->inputs, *device, report.findings) : first_repair(report.findings);
  report.timings.reset();
  report.check = {call.has_value(), !failure, !plain, job.macos};
  if (plain)
    report.findings.push_back(
        {"plain_move_fails", Severity::Warning, "a plain .to(\"mps\") fails: " + plain->message, plain->where});
  if (failure) throw Error(*failure);
  if (plain && job.strict) throw strict_failure(*plain, *device);
}

}  // namespace mpsrun
