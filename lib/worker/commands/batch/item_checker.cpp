#include "commands/batch/item_checker.h"

#include "base/clock.h"
#include "commands/batch/joining.h"
#include "device/transfer.h"
#include "graph/runtime/model_output.h"
#include "protocol/pinned_progress.h"

namespace mpsrun {
namespace {

std::vector<Stack> unpadded_pieces(const BoundItem& item, std::optional<int64_t> chunk) {
  return item.padded ? std::vector<Stack>(1, item.padded->values) : pieces_of(item, chunk);
}

std::vector<Stack> cast_for(const Runner& runner, std::vector<Stack> pieces) {
  for (Stack& piece : pieces) piece = runner.adapted().cast_inputs(piece);
  return pieces;
}

// So that the CPU does not overflow where the device does. Nothing unless the saved state has one floating dtype.
std::optional<c10::IValue> in_saved_dtype(const c10::IValue& state, const AdaptedModel& adapted) {
  std::set<c10::ScalarType> saved;
  for (const at::Tensor& tensor : tensors_in(c10::IValue(adapted.frozen.self._ivalue()))) {
    if (tensor.is_floating_point()) saved.insert(tensor.scalar_type());
  }
  if (adapted.casts.empty() || saved.size() != 1) return std::nullopt;
  const auto uncast = [&](const at::Tensor& tensor) {
    return tensor.is_floating_point() ? tensor.to(*saved.begin()) : tensor;
  };
  return copy_keeping_views({state}, uncast).front();
}

Comparison with_largest_errors(Comparison latest, const Comparison& earlier) {
  for (LeafComparison& leaf : latest.outputs) {
    const auto other = std::ranges::find(earlier.outputs, leaf.name, &LeafComparison::name);
    if (other != earlier.outputs.end() && other->max_abs_error > leaf.max_abs_error) leaf = *other;
  }
  return latest;
}

}  // namespace

ItemChecker::ItemChecker(LoadedModel& model, CpuReference& reference, const Job& job, bool resets_state,
                         Context& context)
    : model_(model),
      job_(job),
      resets_state_(resets_state),
      context_(context),
      reference_(reference),
      schedule_(job.batch.check_every, context.started) {}

Reference ItemChecker::run_on_cpu(const BoundItem& item) {
  if (resets_state_) reference_.reset_state();
  if (item.sent.suspect) context_.send({Stage::Cpu});
  Reference whole{.outputs = {}, .seed = item.seed};
  try {
    std::vector<Leaves> results;
    for (const Stack& piece : unpadded_pieces(item, job_.batch.chunk)) {
      Reference reference = reference_.run(piece, item.seed + results.size());
      whole.drew_random_numbers = whole.drew_random_numbers || reference.drew_random_numbers;
      results.push_back(std::move(reference.outputs));
    }
    whole.outputs = job_.batch.chunk ? stack_outputs(results) : results.front();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw explain_cpu_failure(model_, item.arguments, error);
  }
  ModelOutput::mute();
  return whole;
}

Rerun ItemChecker::in_pieces(Rerun rerun, const std::vector<Stack>& pieces) const {
  rerun.pieces = pieces;
  if (job_.batch.chunk) rerun.join = stack_outputs;
  return rerun;
}

DeviceCall ItemChecker::last_call(const BoundItem& item, const Runner& runner) const {
  const std::vector<Stack> pieces = pieces_of(item, job_.batch.chunk);
  Rerun rerun = in_pieces(runner.rerun_on_device({}, item.seed), cast_for(runner, pieces));
  // A plan is for one shape of the state, which may change from piece to piece.
  if (job_.batch.chunk && rerun.effects.keeps_state) rerun.program = runner.adapted().placed.program;
  if (item.padded) rerun.join = [padded = *item.padded](std::vector<Leaves> all) { return padded.trim(all.front()); };
  return {rerun, CallShape(pieces.front(), runner.last_call_had_plan())};
}

// The first check of kernels is made whatever it costs, and so for one item rather than for a group. It is made for
// right outputs too, since this item may hide a fault that the next one shows.
Verdict ItemChecker::judge_in_time(const BoundItem& item, Evidence evidence, const Runner& runner,
                                   const CallShape& shape, const std::optional<DeviceCall>& cheaper,
                                   std::optional<double> started) {
  if (!schedule_.has_checked_kernels()) {
    evidence.kernel_check = KernelCheck::Always;
    if (cheaper) evidence.for_kernels = cheaper->rerun;
  } else if (!schedule_.has_time_for_kernels(item, shape)) {
    evidence.kernel_check = KernelCheck::Never;
  }
  // A batch stays in one stage, and sends no report for each item.
  Verdict verdict = compare_with_cpu(evidence, runner.criteria(), PinnedProgress(context_, std::nullopt));
  schedule_.note_check(item, shape, started ? now_seconds() - *started - verdict.kernel_check_seconds : 0);
  if (verdict.comparison.kernels_checked) {
    schedule_.note_check_of_kernels(cheaper && evidence.for_kernels ? cheaper->shape : shape,
                                    verdict.kernel_check_seconds, verdict.has(FindingKind::WrongKernel));
  }
  return verdict;
}

Verdict ItemChecker::judge(const BoundItem& item, const Reference& reference, const Runner& runner,
                           const DeviceCall& call, std::optional<double> started) {
  RoundingNoise noise(in_pieces(runner.rerun_on_cpu({}, item.seed), unpadded_pieces(item, job_.batch.chunk)),
                      runner.criteria().precision, &noise_memory_);
  std::optional<DeviceCall> alone;
  if (call.is_group) {
    alone = last_call(item, runner);
    alone->rerun.program = runner.adapted().placed.program;
    alone->shape = CallShape(item.arguments.values, false);
  }
  return judge_in_time(item, {item.outputs, reference, call.rerun, noise}, runner, call.shape, alone, started);
}

Verdict ItemChecker::judge_step(const BoundItem& item, const StateChange& change, const Runner& runner,
                                const CallShape& shape, std::optional<double> started) {
  const c10::IValue& state = change.before;
  Rerun on_device = last_call(item, runner).rerun.from(state);
  // The state may have another shape than the one that the plan is for.
  if (change.after.isNone()) on_device.program.graph = runner.adapted().placed.program.graph;
  Rerun on_cpu = on_device;
  on_cpu.device = &cpu_device();
  if (const std::optional<c10::IValue> uncast = in_saved_dtype(state, runner.adapted())) {
    on_cpu.program = {runner.adapted().frozen.graph, uncast->toModule()};
    on_cpu.pieces = pieces_of(item, job_.batch.chunk);
  } else {
    on_cpu.program.graph = runner.adapted().program.graph;
  }
  Leaves outputs = change.after.isNone() ? on_device.run() : item.outputs;
  if (!change.after.isNone()) {
    Leaves next = on_device.has_uninitialised_memory() ? on_device.run() : state_leaves(change.after);
    std::erase_if(next, [](const Leaf& leaf) { return !is_of_state(leaf.name); });
    std::ranges::move(next, std::back_inserter(outputs));
  }
  RoundingNoise noise(on_cpu, runner.criteria().precision, &noise_memory_);
  return judge_in_time(item, {outputs, reference_from(on_cpu), on_device, noise}, runner, shape, std::nullopt, started);
}

void ItemChecker::conclude(BoundItem& item, const Verdict& verdict) {
  context_.add_new(verdict.findings);
  item.checked = true;
  std::optional<Comparison>& reported = context_.report.comparison;
  if (!schedule_.has_differed())
    reported = reported && !verdict.differs() ? with_largest_errors(verdict.comparison, *reported) : verdict.comparison;
  if (verdict.differs()) schedule_.note_mismatch();
  require_match(verdict.comparison);
}

}  // namespace mpsrun
