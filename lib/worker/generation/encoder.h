// A model's encoder on one device. It runs once for a source, and its outputs stay there for the decoder.
#pragma once

#include "generation/cpu_in_float32.h"
#include "generation/loop_program.h"
#include "generation/prompt.h"

namespace mpsrun {

class Encoder {
 public:
  // The model and the device must outlive it.
  Encoder(const LoadedModel& model, const Program& frozen, const Device& device, SessionOptions options,
          const Progress& progress);

  bool has_made(const Source& source) const;
  bool has_checked(const Source& source) const;
  bool has_plans() const { return program_.has_plans(); }

  // The next call may change the outputs. Throws what the device throws.
  std::vector<at::Tensor> start(const Source& source);

  // The first of these outputs that is not the CPU's, in float32. Throws FailsOnCpu.
  std::optional<LeafComparison> find_mismatch(const Source& source, const std::vector<at::Tensor>& outputs);

  // Nothing unless such a call has been made.
  std::optional<Rerun> rerun_of(const Source& source, Route route) const;

  Findings take_findings() { return program_.take_findings(); }

 private:
  const Progress& progress_;
  LoopProgram program_;
  CpuInFloat32 on_cpu_;
  std::set<LoopProgram::Key> checked_;
};

}  // namespace mpsrun
