// Under --optimize tune, the first items of a batch choose the engine for all.
#pragma once

#include <span>

#include "commands/batch/bound_item.h"
#include "commands/context.h"
#include "protocol/job.h"
#include "session/reference.h"

namespace mpsrun {

// MLX on that device if it wins the race for this group, and otherwise the device itself. Never fails.
SharedDevice faster_engine_for(std::span<const BoundItem> group, const SharedDevice& device, LoadedModel& model,
                               const Program& frozen, const Job& job, Context& context);

}  // namespace mpsrun
