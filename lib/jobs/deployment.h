// The model on a device: cast, placed, with fallbacks where the device refuses, and called once.
#pragma once

#include "jobs/subject.h"
#include "passes/executable.h"
#include "passes/placement.h"
#include "passes/retype.h"
#include "plan/plan.h"

namespace mpsrun {

// The tuned program that every device starts from, with what placement will repair in the report.
Program prepare_program(Subject& subject, const std::optional<Stack>& inputs, const Device& device, Progress& progress);

struct Adaptation {
  std::string dtype;  // Empty for the file's own.
  Remedies remedies;
};

class Deployment {
 public:
  // Throws FailsOnDevice.
  Deployment(const Subject& subject, Program program, Stack inputs, const Device& device, Adaptation adaptation,
             Progress& progress);

  const Device& device() const { return device_; }
  const Program& program() const { return program_; }  // Cast, but not placed.
  const Stack& inputs() const { return inputs_; }      // Cast, and on the CPU.
  const Placement& placement() const { return placement_; }
  Executable& executable() const { return *executable_; }
  const Leaves& outputs() const { return outputs_; }
  const Remedies& remedies() const { return remedies_; }
  const Directions& surveyed() const { return surveyed_; }      // What the device refused.
  const Directions& directions() const { return directions_; }  // That, and what --cpu-op names.
  const std::vector<Retyping>& retypings() const { return retypings_; }

  // Other inputs, with the casts that the program got.
  Stack cast_inputs(Stack inputs) const;

  // Whether the fallbacks serve these inputs too. Limits inside kernels depend on shapes.
  bool suits(const Stack& inputs) const;

  // A plan serves the calls of one form, which `inputs` have before their casts. All others get the general graph.
  void adopt(const Stack& inputs, Plan plan) { plans_.insert_or_assign(form_of(cast_inputs(inputs)), std::move(plan)); }
  size_t plan_count() const { return plans_.size(); }

  // For the first inputs.
  Executable& fastest() const { return executable_for(inputs_); }
  const Program& fastest_program() const;

  // One call from the present state, with inputs and outputs on the CPU.
  Leaves call(const Stack& inputs) const;

 private:
  void cast(const Retyping& retyping);
  void cast_to_requested_dtype(const std::string& name);
  std::vector<const Node*> keep_requested_on_host();
  void plan_around_refusals();
  void first_call();
  Executable& executable_for(const Stack& cast) const;

  const Subject& subject_;
  const Device& device_;
  Progress& progress_;
  Program program_;
  Stack inputs_;
  Remedies remedies_;
  std::vector<Retyping> retypings_;
  Directions surveyed_;
  Directions directions_;
  Placement placement_;
  std::unique_ptr<Executable> executable_;
  Leaves outputs_;
  std::map<std::string, Plan> plans_;
};

// An exception from work on the device, as an error.
Error device_failure(const std::exception& error, const Device& device);

}  // namespace mpsrun
