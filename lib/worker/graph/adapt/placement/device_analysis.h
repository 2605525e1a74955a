// Decides, without running anything, where each operator runs and where each tensor then lives. `where_it_runs` has the
// rules, in their order.
//
// Why it is right: each value has a set of the devices that it may be on, and sets only grow until nothing changes, so
// a set covers every branch and every turn of a loop. Placement copies an operand unless its set is the one device that
// its reader runs on. A view or an in-place operator runs where its base is, so only readers ever get a copy, and no
// write is lost in one. The exception is a refused in-place operator, whose result placement writes back.
#pragma once

#include <map>

#include "device/device.h"
#include "graph/ir/program.h"

namespace mpsrun {

// What is known about single nodes beyond what the graph shows.
struct PlacementConstraints {
  std::set<const Node*> on_host{};
  std::set<const Node*> results_stay_on_host{};  // The device cannot hold them.
  std::set<std::pair<const Node*, size_t>>
      narrow_scalars{};                        // 0-dim float64 operands that only stand for plain numbers.
  std::set<std::string> roaming_attributes{};  // They may be on either side when a call starts.
};

// A set of bits, since branches and containers can bring tensors from several places together.
using DeviceSet = unsigned;
namespace may_be {
inline constexpr DeviceSet on_device = 1;
inline constexpr DeviceSet on_host = 2;              // By the model's own choice, or as an operator's rule.
inline constexpr DeviceSet host_scalar = 4;          // On the host, and known to have no dimensions.
inline constexpr DeviceSet on_host_by_fallback = 8;  // On the host only because the device refused something.
}  // namespace may_be

enum class RunsOn : uint8_t {
  Device,
  Host,
  WithAliasedInput,  // Wherever the tensor that it views or changes turns out to be.
  Anywhere,          // It only reads one tensor's properties or value.
};

// The inputs of an operator that are tensors, optional tensors or lists of them.
std::vector<size_t> operands_of(const Node& node);

// A list that is built only to be handed to operators, so that each can have its items where it needs them.
bool is_operand_list(const Value* value);

// A use by a branch, a container, an attribute or the caller, which then share the tensor.
bool is_stored(const torch::jit::Use& use);

// The operator's `device` argument, unless that is None.
Value* given_device(const Node& node);

// For a call whose arguments are not known: one tensor a parameter, which any device can hold.
Stack assumed_inputs(const Program& program);

class DeviceAnalysis {
 public:
  enum class Reading : uint8_t {
    Repaired,
    Unfrozen,   // The same, but constants are no weights yet, and go along with a detour over the CPU.
    AsWritten,  // As after a plain .to(device): what names the CPU or no device is on the host.
  };

  DeviceAnalysis(const Program& program, const Stack& inputs, const Device& device,
                 PlacementConstraints constraints = {}, Reading reading = Reading::Repaired);

  DeviceSet of(const Value* value) const;
  DeviceSet of_operands(const Node& node) const;
  RunsOn where_it_runs(const Node& node) const;

  // Whether all operands but the constants are on the host by the model's own choice, as between its own .cpu() and
  // .to(device). That is a detour.
  bool is_on_detour(const Node& node) const;

  // False if the operator has no kernel to run, or is on the host without anything having been refused.
  bool is_meant_for_device(const Node& node) const;

  bool is_written(const Value* value) const { return written_.contains(value); }

  // A result of a directed node that goes back to the device at once, because views or containers will share it.
  bool returns_at_once(const Value* result) const;

 private:
  DeviceSet of_tensors(const c10::IValue& value) const;
  bool depends_on_device(const Value* value) const;
  std::optional<RunsOn> by_named_device(const Node& node) const;
  DeviceSet of_result(const Node& node, const Value* result) const;
  void find_work_for_host(const std::vector<Node*>& nodes);
  void add(DeviceSet& to, DeviceSet more);
  void flow(const Value* from, const Value* to);
  void flow_through_blocks(const Node& node);
  void flow_through_attribute(const Node& node);
  void flow_through_containers(const Node& node);

  torch::jit::Module self_;
  const Device& device_;
  PlacementConstraints constraints_;
  Reading reading_;
  std::set<const Value*> written_;
  std::set<const Node*> only_read_on_host_;
  std::unordered_map<const Value*, DeviceSet> devices_;
  std::map<std::string, DeviceSet> attributes_;
  bool changed_ = false;
};

// Freezing makes weights look like constants. Before it, this marks the operators that take a true constant on the
// model's own detour over the CPU, so that they stay there.
void mark_detours(const Program& program, const DeviceAnalysis& analysis);

}  // namespace mpsrun
