#include "generation/encoder.h"

#include "base/text.h"
#include "data/tensor/foreign_elements.h"
#include "generation/source_check.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun {
namespace {

LoopProgram::Key key_of(const Source& source) { return tensors_in(source.inputs).front().sizes().vec(); }

}  // namespace

Encoder::Encoder(const LoadedModel& model, const Program& frozen, const Device& device, SessionOptions options,
                 const Progress& progress)
    : progress_(progress), program_(model, frozen, device, std::move(options), progress), on_cpu_(frozen) {}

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

std::optional<LeafComparison> Encoder::find_mismatch(const Source& source, const std::vector<at::Tensor>& outputs) {
  progress_.enter(Stage::Cpu);
  std::vector<at::Tensor> right;
  try {
    right = tensors_in(on_cpu_.call(source.inputs));
  } catch (const std::exception& error) {
    throw Error(ExitCode::FailsOnCpu, explain_exception(error));
  }
  progress_.enter(stage_of_work_on(program_.runner().device()));
  const Precision precision = coarser(Precision::of(at::kFloat), program_.runner().criteria().precision);
  for (size_t i = 0; i < outputs.size(); ++i) {
    LeafComparison result =
        compare_positions({concat("encoder.output.", i), on_cpu(outputs[i])}, right.at(i), precision);
    if (result.status == Status::Mismatch) return result;
  }
  checked_.insert(key_of(source));
  return std::nullopt;
}

std::optional<Rerun> Encoder::rerun_of(const Source& source, Route route) const {
  if (!has_made(source)) return std::nullopt;
  return program_.rerun_of(key_of(source), source.inputs, route);
}

}  // namespace mpsrun
