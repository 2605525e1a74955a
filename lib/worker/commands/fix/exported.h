// `fix -o OUT.pt2`. Our import loses the symbolic shapes, so Python edits the original file by what each run has shown.
#pragma once

#include "commands/fix/verification.h"

namespace mpsrun {

void write_fixed_programs(LoadedModel& model, const FixDevices& devices, const Job& job, Context& context);

}  // namespace mpsrun
