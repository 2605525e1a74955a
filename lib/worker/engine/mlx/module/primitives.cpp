#include "engine/mlx/module/primitives.h"

#include <mlx/primitives.h>
#include <mlx/transforms.h>

#include <algorithm>
#include <set>
#include <unordered_set>

namespace mpsrun::lowering {

std::string_view maker_of(const Array& array) { return array.has_primitive() ? array.primitive().name() : ""; }

bool is_product(const Array& primitive) { return maker_of(primitive) == "AddMM" || maker_of(primitive) == "Matmul"; }

bool is_update(const Array& primitive) {
  return maker_of(primitive) == "ScatterAxis" || maker_of(primitive) == "SliceUpdate";
}

bool is_reshape(const Array& primitive) {
  static const std::set<std::string_view> reshapes{"ExpandDims", "Flatten", "Reshape", "Squeeze", "Unflatten"};
  return reshapes.contains(maker_of(primitive));
}

bool is_view(const Array& primitive) {
  static const std::set<std::string_view> others{"AsStrided", "Broadcast", "Depends", "Slice", "Split", "Transpose"};
  return is_reshape(primitive) || others.contains(maker_of(primitive));
}

Arrays primitives_towards(const Arrays& results) {
  struct Visit {
    Array array;
    bool has_its_inputs = false;
  };
  std::vector<Visit> pending;
  pending.reserve(results.size());
  for (const Array& result : results) pending.push_back({result});
  std::unordered_set<uintptr_t> seen;
  Arrays primitives;
  while (!pending.empty()) {
    const auto [array, has_its_inputs] = pending.back();
    pending.pop_back();
    if (has_its_inputs) {
      primitives.push_back(array);
    } else if (array.has_primitive() && seen.insert(array.outputs().front().id()).second) {
      pending.push_back({array, true});
      for (const Array& input : array.inputs()) pending.push_back({input});
    }
  }
  return primitives;
}

Arrays primitives_after_folding(const Arrays& inputs, const Arrays& results) {
  std::unordered_set<uintptr_t> varying;
  for (const Array& input : inputs) varying.insert(input.id());
  const auto is_constant = [&](const Array& array) { return !varying.contains(array.id()); };
  Arrays primitives;
  Arrays constants;
  for (const Array& primitive : primitives_towards(results)) {
    if (std::ranges::all_of(primitive.inputs(), is_constant)) continue;
    for (const Array& output : primitive.outputs()) varying.insert(output.id());
    primitives.push_back(primitive);
    std::ranges::copy_if(primitive.inputs(), std::back_inserter(constants), is_constant);
  }
  std::ranges::copy_if(results, std::back_inserter(constants), is_constant);
  mx::eval(constants);
  return primitives;
}

}  // namespace mpsrun::lowering
