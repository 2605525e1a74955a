// Turns finished items into their lines and files.
#pragma once

#include "commands/batch/bound_item.h"
#include "data/formats/output_file.h"
#include "protocol/job.h"
#include "tasks/answerer.h"

namespace mpsrun {

class ResultEncoder {
 public:
  ResultEncoder(LoadedModel& model, const Job& job, const Progress& progress);

  // For any thread. Throws CannotWrite, which ends the batch: an error line would hide the item from --resume.
  ItemResult answer(const BoundItem& bound, Findings& findings) const;

  const Answerer& answerer() const { return answerer_; }
  bool saves_tensors() const;
  Findings findings() const;

 private:
  std::string line_of(const BoundItem& bound, Findings& findings) const;
  std::string describe_outputs(const BoundItem& bound, const Leaves& outputs, const Answered& answered,
                               Findings& findings) const;
  std::string save(const BoundItem& bound, const Leaves& outputs, size_t index, const Answered& answered,
                   Findings& findings) const;
  std::string ending() const;
  bool draws(const Answered& answered) const;
  bool keeps_values(const Leaf& leaf, const Answered& answered, bool is_ranked) const;

  const Job& job_;
  Answerer answerer_;
  MediaOutput media_;
};

}  // namespace mpsrun
