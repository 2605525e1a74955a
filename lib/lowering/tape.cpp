#include "lowering/tape.h"

#include <mlx/transforms.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace mpsrun::lowering {
namespace {

Arrays arrays_at(const std::vector<size_t>& slots, const Arrays& arrays) {
  Arrays picked;
  picked.reserve(slots.size());
  for (const size_t slot : slots) picked.push_back(arrays[slot]);
  return picked;
}

}  // namespace

Tape::Tape(const Arrays& inputs, const Arrays& results) {
  std::unordered_set<uintptr_t> varying_ids;
  for (const Array& input : inputs) varying_ids.insert(input.id());
  const auto varies = [&](const Array& array) { return varying_ids.contains(array.id()); };
  Arrays varying_steps;
  Arrays needed = results;
  for (const Array& step : steps_towards(results)) {
    if (std::ranges::none_of(step.inputs(), varies)) continue;
    for (const Array& output : step.outputs()) varying_ids.insert(output.id());
    varying_steps.push_back(step);
    needed.insert(needed.end(), step.inputs().begin(), step.inputs().end());
  }

  std::unordered_map<uintptr_t, size_t> slots;
  const auto take_slot = [&](const Array& array) { return slots.try_emplace(array.id(), slots.size()).second; };
  const auto slots_of = [&](const Arrays& arrays) {
    Slots found;
    for (const Array& array : arrays) found.push_back(slots.at(array.id()));
    return found;
  };
  for (const Array& input : inputs) take_slot(input);
  for (const Array& array : needed) {
    if (!varies(array) && take_slot(array)) constants_.push_back(array);
  }
  for (const Array& array : varying_steps) {
    Step& step = steps_.emplace_back(Step{array.primitive_ptr(), slots_of(array.inputs())});
    for (const Array& output : array.outputs()) {
      take_slot(output);
      step.shapes.push_back(output.shape());
      step.dtypes.push_back(output.dtype());
    }
    if (!is_view(array)) ++primitives_;
  }
  results_ = slots_of(results);
  slots_ = slots.size();
  mx::eval(constants_);
}

Arrays Tape::replay(const Arrays& inputs) const {
  Arrays arrays;
  arrays.reserve(slots_);
  arrays.insert(arrays.end(), inputs.begin(), inputs.end());
  arrays.insert(arrays.end(), constants_.begin(), constants_.end());
  for (const auto& [primitive, operands, shapes, dtypes] : steps_) {
    if (shapes.size() == 1) {
      arrays.emplace_back(shapes.front(), dtypes.front(), primitive, arrays_at(operands, arrays));
    } else {
      const Arrays siblings = Array::make_arrays(shapes, dtypes, primitive, arrays_at(operands, arrays));
      arrays.insert(arrays.end(), siblings.begin(), siblings.end());
    }
  }
  return arrays_at(results_, arrays);
}

}  // namespace mpsrun::lowering
