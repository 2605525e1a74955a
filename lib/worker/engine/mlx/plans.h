// The two ways in which a model runs on MLX: as it stands, and as a plan that has had the rewrites.
#pragma once

#include "engine/engine.h"
#include "engine/mlx/region_graph.h"

namespace mpsrun {

// It fixes the shapes for each signature that it meets, and rewrites nothing.
std::shared_ptr<Interpreter> load_general_graph(const Program& program, const Device& device, const MlxTarget& mlx,
                                                FallbackJudge judge);

// Null unless `general` came from there.
std::unique_ptr<Engine> open_mlx_engine(const Executable& general);

}  // namespace mpsrun
