#include "session/verdict.h"

#include "base/clock.h"
#include "base/escaping.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/leaves.h"
#include "graph/ir/source_lines.h"
#include "graph/runtime/exceptions.h"
#include "measure/compare/draws.h"
#include "measure/compare/ties.h"
#include "measure/diagnose/divergence.h"

namespace mpsrun {
namespace {

// A random leaf with few possible values can repeat under another seed.
constexpr uint64_t most_extra_seeds = 8;

// For each set of shapes. A loop or a long recording calls an operator far more often.
constexpr int64_t calls_checked_of_an_operator = 32;

// Times the tolerance at its scale. No later layer has averaged a state's rounding errors, as it has an output's.
constexpr double slack_for_half_state = 4;

std::set<std::string> mismatches_in(const std::vector<LeafComparison>& results) {
  std::set<std::string> names;
  for (const LeafComparison& leaf : results) {
    if (leaf.status == Status::Mismatch) names.insert(leaf.name);
  }
  return names;
}

// The leaves, with those of these names taken from `others`. A random model may also give a random number of them.
Leaves with_leaves_from(Leaves leaves, const Leaves& others, const std::set<std::string>& names) {
  const auto is_named = [&](const Leaf& leaf) { return names.contains(leaf.name); };
  const auto namesake = [](const Leaves& among, const Leaf& leaf) {
    return std::ranges::find(among, leaf.name, &Leaf::name);
  };
  std::erase_if(leaves, [&](const Leaf& leaf) { return is_named(leaf) && namesake(others, leaf) == others.end(); });
  for (Leaf& leaf : leaves) {
    if (is_named(leaf)) leaf = *namesake(others, leaf);
  }
  for (const Leaf& other : others) {
    if (is_named(other) && namesake(leaves, other) == leaves.cend()) leaves.push_back(other);
  }
  return leaves;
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

class Judge {
 public:
  Judge(const Evidence& evidence, const Criteria& criteria, const Progress& progress)
      : evidence_(evidence),
        criteria_(criteria),
        progress_(progress),
        actual_(evidence.outputs),
        wanted_(evidence.reference.outputs),
        on_device_(evidence.on_device),
        on_cpu_(evidence.noise.on_cpu()) {}

  Verdict decide() {
    if (evidence_.reference.drew_random_numbers && may_draw(on_cpu_.program)) share_random_numbers();
    results_ = evidence_.noise.compare(actual_, wanted_, criteria_);
    if (differs()) explain_by_ties();
    const bool wants_kernels = excuse_state() || evidence_.kernel_check != KernelCheck::Never;
    if (!differs() && wants_kernels && !on_device_.device->is_cpu()) check_kernels();
    if (differs() && on_device_.device->needs_placement())
      warn_of_questions_about_device(*on_cpu_.program.graph, verdict_.findings);
    warn_of_shared_nans(actual_, results_, verdict_.findings);
    judge_own_draws();
    verdict_.comparison.status = overall_status(results_);
    verdict_.comparison.precision = criteria_.precision.name;
    verdict_.comparison.outputs = results_;
    return verdict_;
  }

 private:
  bool differs() const { return overall_status(results_) == Status::Mismatch; }

  void find_random_outputs(const Leaves& first) {
    const std::set<std::string> differing = mismatches_in(compare_leaves(actual_, wanted_, criteria_));
    Rerun reseeded = on_cpu_;
    for (uint64_t extra = 0; extra < most_extra_seeds; ++extra) {
      reseeded.seed += reseeded.pieces.size();
      verdict_.random_outputs.merge(mismatches_in(compare_leaves(reseeded.run(), first, {Precision::of(at::kDouble)})));
      if (std::ranges::includes(verdict_.random_outputs, differing)) return;
    }
  }

  // The outputs that change with the seed are judged in a run that has the CPU's random numbers.
  void share_random_numbers() {
    progress_.enter(Stage::Cpu);
    const CpuDraws draws = record_draws(on_cpu_, criteria_.precision);
    if (!draws.are_any) return;
    find_random_outputs(draws.outputs);
    progress_.enter(Stage::Device);
    on_device_ = on_device_.with(draws.give_to_device);
    if (verdict_.random_outputs.empty()) return;
    actual_ = with_leaves_from(actual_, on_device_.run(), verdict_.random_outputs);
    wanted_ = with_leaves_from(wanted_, draws.outputs, verdict_.random_outputs);
  }

  // What the device gave with its own numbers can only be held to its dtype, and to being finite.
  void judge_own_draws() {
    if (verdict_.random_outputs.empty()) return;
    Criteria lenient = criteria_;
    lenient.random_leaves = verdict_.random_outputs;
    for (const LeafComparison& own : compare_leaves(evidence_.outputs, evidence_.reference.outputs, lenient)) {
      const auto shared = std::ranges::find(results_, own.name, &LeafComparison::name);
      if (!lenient.random_leaves.contains(own.name) || shared == results_.end() || shared->status != Status::Match)
        continue;
      if (own.status == Status::Mismatch) *shared = own;
      if (shared->message.empty()) shared->message = "with the CPU's random numbers";
    }
  }

  // Runs on the CPU again with the device's choices among equal scores. If the outputs then match, that is the result.
  void explain_by_ties() {
    progress_.enter(Stage::Device);
    const auto replay = replay_ties(on_device_, on_cpu_, criteria_.precision);
    if (!replay) return;
    std::vector<LeafComparison> after_ties =
        RoundingNoise(replay->on_cpu, criteria_.precision).compare(actual_, replay->outputs, criteria_);
    if (overall_status(after_ties) == Status::Mismatch) return;
    for (const Node* node : replay->ties) add_once(verdict_.findings, tie_finding(*node));
    const std::set<std::string> explained = mismatches_in(results_);
    for (LeafComparison& leaf : after_ties) {
      if (explained.contains(leaf.name)) leaf.message = "differs only through ties";
    }
    results_ = after_ties;
  }

  bool is_nearly_right_in_half(const LeafComparison& leaf) const {
    const double allowed = slack_for_half_state * criteria_.precision.tolerance() * leaf.scale.value_or(0);
    return criteria_.precision.is_coarse() && leaf.passing_atol && *leaf.passing_atol <= allowed;
  }

  // A state may hold a dtype, rounded values, or an entry for each device. What differs in such a way counts only if a
  // wrong kernel has changed it. Returns whether anything does.
  bool excuse_state() {
    const auto is_floating_in = [](const Leaves& leaves, const std::string& name) {
      const auto leaf = std::ranges::find(leaves, name, &Leaf::name);
      return leaf != leaves.end() && leaf->value.isTensor() && is_inexact(leaf->value.toTensor());
    };
    const bool has_other_entries = !std::ranges::equal(actual_, wanted_, {}, &Leaf::name, &Leaf::name);
    bool has_excused = false;
    for (LeafComparison& leaf : results_) {
      if (leaf.status != Status::Mismatch || !is_of_state(leaf.name)) continue;
      const bool is_floating = is_floating_in(actual_, leaf.name) && is_floating_in(wanted_, leaf.name);
      if (is_floating && !is_nearly_right_in_half(leaf) && !(has_other_entries && leaf.differing)) continue;
      leaf = {.name = leaf.name, .message = "differs, but not by a wrong kernel"};
      has_excused = true;
    }
    return has_excused;
  }

  std::optional<Divergences> run_kernel_by_kernel() {
    progress_.enter(Stage::Device);
    try {
      return find_divergences(evidence_.for_kernels.value_or(on_device_), calls_checked_of_an_operator);
    } catch (const std::exception& error) {
      // It holds copies of each operator's tensors, which the call itself does not.
      verdict_.findings.push_back({FindingKind::Verified, Severity::Warning,
                                   "the kernels were not checked one by one: " + explain_exception(error).message});
      return std::nullopt;
    }
  }

  // Later layers can shrink a wrong kernel's error until the tolerance of an output passes it.
  void check_kernels() {
    Criteria strict = criteria_;
    strict.allows_only_rounding = true;
    const std::vector<LeafComparison> beyond_rounding = compare_leaves(actual_, wanted_, strict);
    const bool is_in_doubt = overall_status(beyond_rounding) == Status::Mismatch || !verdict_.random_outputs.empty();
    const bool is_asked = evidence_.kernel_check == KernelCheck::Always && overall_status(results_) == Status::Match;
    if (!is_in_doubt && !is_asked) return;
    const double started = now_seconds();
    const std::optional<Divergences> found = run_kernel_by_kernel();
    verdict_.kernel_check_seconds = now_seconds() - started;
    if (!found) return;
    verdict_.comparison.kernels_checked = found->checked;
    if (found->wrong.empty()) return;

    const std::set<std::string> moved = mismatches_in(compare_leaves(actual_, found->corrected_outputs, strict));
    const bool draws_wrongly = std::ranges::any_of(found->wrong, &WrongOperator::is_random);
    const Divergence& first = found->wrong.front().divergence;
    for (LeafComparison& leaf : results_) {
      const auto strictly = std::ranges::find(beyond_rounding, leaf.name, &LeafComparison::name);
      const bool is_moved =
          moved.contains(leaf.name) && strictly != beyond_rounding.end() && strictly->status == Status::Mismatch;
      const bool has_wrong_draws = draws_wrongly && verdict_.random_outputs.contains(leaf.name);
      if (leaf.status != Status::Match || !(is_moved || has_wrong_draws)) continue;
      if (is_moved) leaf = *strictly;
      leaf.status = Status::Mismatch;
      leaf.message = concat("a wrong result of ", first.op, " has changed it");
    }
    verdict_.findings.push_back({FindingKind::WrongKernel, differs() ? Severity::Error : Severity::Warning,
                                 concat(first.op, " disagrees with the CPU for the same inputs: ", first.message),
                                 first.where, first.op});
  }

  const Evidence& evidence_;
  const Criteria& criteria_;
  const Progress& progress_;
  Leaves actual_;
  Leaves wanted_;
  Rerun on_device_;
  Rerun on_cpu_;
  std::vector<LeafComparison> results_;
  Verdict verdict_;
};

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

Verdict compare_with_cpu(const Evidence& evidence, const Criteria& criteria, const Progress& progress) {
  return Judge(evidence, criteria, progress).decide();
}

Verdict judge_new_state(Rerun on_device, Rerun on_cpu, Criteria criteria, const Progress& progress) {
  for (Rerun* rerun : {&on_device, &on_cpu}) {
    rerun->shows_state = true;
    rerun->join = [](const std::vector<Leaves>& /*outputs*/) { return Leaves(); };
  }
  const Leaves actual = on_device.run();
  const Reference reference = reference_from(on_cpu);
  // The rest are weights, or are kept by only one form of the graph.
  std::set<std::string> left_out;
  for (const Leaves* side : {&actual, &reference.outputs}) {
    for (const Leaf& leaf : *side) left_out.insert(leaf.name);
  }
  const Leaves saved = leaves_of(on_cpu.program.self._ivalue(), "state");
  for (const Leaf& leaf : reference.outputs) {
    const auto before = std::ranges::find(saved, leaf.name, &Leaf::name);
    const bool is_written = before == saved.end() || !are_identical(before->value, leaf.value);
    if (is_written && std::ranges::count(actual, leaf.name, &Leaf::name) > 0) left_out.erase(leaf.name);
  }
  std::ranges::copy(left_out, std::back_inserter(criteria.options.ignored_outputs));
  RoundingNoise noise(on_cpu, criteria.precision);
  return compare_with_cpu({actual, reference, on_device, noise}, criteria, progress);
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
