// Decides, without running anything, where each operator runs and where each tensor then lives.
// docs/architecture.md gives the rules.
#pragma once

#include <map>

#include "device/device.h"
#include "passes/program.h"

namespace mpsrun {

// What is known about single nodes beyond what the graph shows.
struct Directions {
  std::set<const Node*> on_host{};
  std::set<const Node*> results_stay_on_host{};  // The device cannot hold them.
  std::set<std::pair<const Node*, size_t>>
      narrow_scalars{};                        // 0-dim float64 operands that only stand for plain numbers.
  std::set<std::string> roaming_attributes{};  // They may be on either side when a call starts.
};

// A set of bits, since branches and containers can bring tensors from several places together.
using Places = unsigned;
namespace places {
inline constexpr Places device = 1;
inline constexpr Places host = 2;         // By the model's own choice, or as an operator's rule.
inline constexpr Places host_scalar = 4;  // On the host, and known to have no dimensions.
inline constexpr Places spilled = 8;      // On the host only because the device refused something.
}  // namespace places

enum class Site : uint8_t {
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

class Locations {
 public:
  enum class Reading : uint8_t {
    Repaired,
    Unfrozen,   // The same, but constants are no weights yet, and go along with a detour over the CPU.
    AsWritten,  // As after a plain .to(device): what names the CPU or no device is on the host.
  };

  Locations(const Program& program, const Stack& inputs, const Device& device, Directions directions = {},
            Reading reading = Reading::Repaired);

  Places of(const Value* value) const;
  Places of_operands(const Node& node) const;
  Site site_of(const Node& node) const;

  // Whether all operands but the constants are on the host by the model's own choice.
  bool is_on_detour(const Node& node) const;

  // False if the operator has no kernel to run, or is on the host without anything having been refused.
  bool is_meant_for_device(const Node& node) const;

  bool is_written(const Value* value) const { return written_.contains(value); }

  // A result of a directed node that goes back to the device at once, because views or containers will share it.
  bool returns_at_once(const Value* result) const;

 private:
  Places of_tensors(const c10::IValue& value) const;
  bool depends_on_device(const Value* value) const;
  std::optional<Site> site_by_named_device(const Node& node) const;
  Places of_result(const Node& node, const Value* result) const;
  void find_work_for_host(const std::vector<Node*>& nodes);
  void add(Places& to, Places more);
  void flow(const Value* from, const Value* to);
  void flow_through_blocks(const Node& node);
  void flow_through_attribute(const Node& node);
  void flow_through_containers(const Node& node);

  torch::jit::Module self_;
  const Device& device_;
  Directions directions_;
  Reading reading_;
  std::set<const Value*> written_;
  std::set<const Node*> only_read_on_host_;
  std::unordered_map<const Value*, Places> places_;
  std::map<std::string, Places> attributes_;
  bool changed_ = false;
};

// Freezing makes weights look like constants. Before it, this marks the operators that take a true constant on the
// model's own detour over the CPU, so that they stay there.
void mark_detours(const Program& program, const Locations& locations);

}  // namespace mpsrun
