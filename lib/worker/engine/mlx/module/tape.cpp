#include "engine/mlx/module/tape.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

namespace mpsrun::lowering {

Tape::Tape(const Arrays& inputs, const Arrays& operations, const Arrays& results) {
  std::unordered_map<uintptr_t, size_t> slots;
  const auto operands_for = [&](const Arrays& arrays) {
    Operands operands;
    for (const Array& array : arrays) {
      const auto slot = slots.find(array.id());
      operands.push_back(slot == slots.end() ? Operand{.constant = array} : Operand{.slot = slot->second});
    }
    return operands;
  };
  for (const Array& input : inputs) slots.emplace(input.id(), slots_++);
  for (const Array& array : operations) {
    Recorded& operation = operations_.emplace_back(Recorded{array.primitive_ptr(), operands_for(array.inputs())});
    for (const Array& output : array.outputs()) {
      slots.emplace(output.id(), slots_++);
      operation.shapes.push_back(output.shape());
      operation.dtypes.push_back(output.dtype());
    }
  }
  results_ = operands_for(results);
  mark_last_uses();
}

void Tape::mark_last_uses() {
  std::unordered_set<size_t> used_later;
  const auto mark = [&](Operands& operands) {
    for (Operand& operand : std::views::reverse(operands))
      operand.is_last_use = !operand.constant && used_later.insert(operand.slot).second;
  };
  mark(results_);
  for (Recorded& operation : std::views::reverse(operations_)) mark(operation.operands);
}

// An operation may write over an operand that nothing else holds.
Arrays Tape::take(const Operands& operands, Arrays& slots) {
  Arrays taken;
  taken.reserve(operands.size());
  for (const auto& [constant, slot, is_last_use] : operands) {
    if (is_last_use) {
      taken.push_back(std::move(slots[slot]));
    } else {
      taken.push_back(constant ? *constant : slots[slot]);
    }
  }
  return taken;
}

Arrays Tape::replay(Arrays inputs, const Observer& observe) const {
  Arrays slots = std::move(inputs);
  slots.reserve(slots_);
  Arrays outputs;
  for (const auto& [primitive, operands, shapes, dtypes] : operations_) {
    if (shapes.size() == 1) {
      outputs.emplace_back(shapes.front(), dtypes.front(), primitive, take(operands, slots));
    } else {
      outputs = Array::make_arrays(shapes, dtypes, primitive, take(operands, slots));
    }
    if (observe) observe(outputs);
    std::ranges::move(outputs, std::back_inserter(slots));
    outputs.clear();
  }
  return take(results_, slots);
}

}  // namespace mpsrun::lowering
