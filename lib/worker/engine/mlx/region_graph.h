// Runs a graph as regions on MLX, with libtorch's CPU for branches, loops and the operators between them.
#pragma once

#include <deque>

#include "engine/mlx/tracer.h"
#include "graph/runtime/foreign_device.h"

namespace mpsrun {

// Of graphs for the signatures of calls, and of regions that start at one node.
inline constexpr size_t most_compiled_shapes = 32;

class RegionGraph {
 public:
  // It works on a copy of the graph.
  RegionGraph(const Program& program, const MlxTarget& mlx, FallbackJudge judge);

  // The stack holds `self` and the inputs, and then the graph's outputs.
  void run(Stack& stack);

  const std::vector<CallPart>& parts_of_last_call() const { return parts_; }
  int64_t undonated_bytes_of_last_call() const { return undonated_bytes_; }

  // If so, `run` takes and gives tensors that are on MLX. Otherwise it writes through views, and needs the host's.
  bool keeps_arrays() const { return facts_.keeps_arrays; }

  bool defers_stores() const { return defers_stores_; }
  bool may_repeat_last_call() const { return has_repeatable_stores_ || parts_.empty(); }

 private:
  Stack run_block(Block& block, Stack inputs, CallValues& values);
  Stack run_loop(Node& loop, CallValues& values);
  void run_on_host(Node& node, const std::string& objection, CallValues& values);
  void run_region(const MlxRegion& region, CallValues& values);
  const MlxRegion& region_from(Node& first, const CallValues& values);
  void forget_after(const Node& node, CallValues& values) const;

  std::shared_ptr<Graph> graph_;
  GraphFacts facts_;
  bool defers_stores_ = false;
  bool has_repeatable_stores_ = true;
  MlxTarget mlx_;
  FallbackJudge judge_;
  std::unordered_map<const Node*, std::deque<MlxRegion>> regions_;  // By their first node, the newest first.
  std::vector<CallPart> parts_;
  int64_t undonated_bytes_ = 0;
  std::vector<Fallback> unjudged_;
  std::set<const Node*> accepted_;
};

}  // namespace mpsrun
