#include "generation/encoder.h"

#include "data/tensor/foreign_elements.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

LoopProgram::Key key_of(const Source& source) { return tensors_in(source.inputs).front().sizes().vec(); }

}  // namespace

Encoder::Encoder(LoadedModel& model, const Program& frozen, const Device& device, SessionOptions options,
                 const Progress& progress)
    : progress_(progress), program_(model, frozen, device, std::move(options), progress), reference_(model) {}

bool Encoder::has_made(const Source& source) const { return program_.has_made(key_of(source)); }
bool Encoder::has_checked(const Source& source) const { return checked_.contains(key_of(source)); }

std::vector<at::Tensor> Encoder::start(const Source& source) {
  if (!has_made(source)) {
    progress_.log("compiling the encoder");
    program_.adapt_for(source.inputs);
  }
  const AdaptedModel& adapted = program_.adapted();
  return tensors_in(program_.call(key_of(source), adapted.general->upload(adapted.cast_inputs(source.inputs))));
}

Verdict Encoder::judge(const Source& source, const std::vector<at::Tensor>& outputs) {
  progress_.enter(Stage::Cpu);
  Reference reference;
  try {
    reference = reference_.run(source.inputs, 0);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw Error(ExitCode::FailsOnCpu, explain_exception(error));
  }
  Leaves found = reference.outputs;
  for (size_t i = 0; i < found.size(); ++i) found[i].value = on_cpu(outputs.at(i));
  const Runner& runner = program_.runner();
  RoundingNoise noise(runner.rerun_on_cpu(source.inputs, 0), runner.criteria().precision, &noise_memory_);
  const Rerun on_device = program_.rerun_of(key_of(source), source.inputs, Route::Fastest);
  Verdict verdict = compare_with_cpu({found, reference, on_device, noise}, runner.criteria(), progress_);
  for (LeafComparison& output : verdict.comparison.outputs) output.name.insert(0, "encoder.");
  if (!verdict.differs()) checked_.insert(key_of(source));
  progress_.enter(stage_of_work_on(runner.device()));
  return verdict;
}

std::optional<Rerun> Encoder::rerun_of(const Source& source, Route route) const {
  if (!has_made(source)) return std::nullopt;
  return program_.rerun_of(key_of(source), source.inputs, route);
}

}  // namespace mpsrun
