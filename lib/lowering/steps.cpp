#include "lowering/steps.h"

#include <mlx/primitives.h>
#include <mlx/transforms.h>

#include <algorithm>
#include <functional>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace mpsrun::lowering {
namespace {

// `to_visit` picks among the results, and among the inputs of each step. Its last one is visited first.
Arrays depth_first(const Arrays& results, const std::function<Arrays(const Arrays&)>& to_visit) {
  struct Visit {
    Array array;
    bool has_its_inputs = false;
  };
  std::vector<Visit> pending;
  for (const Array& result : to_visit(results)) pending.push_back({result});
  std::unordered_set<uintptr_t> seen;
  Arrays steps;
  while (!pending.empty()) {
    const auto [array, has_its_inputs] = pending.back();
    pending.pop_back();
    if (has_its_inputs) {
      steps.push_back(array);
    } else if (array.has_primitive() && seen.insert(array.outputs().front().id()).second) {
      pending.push_back({array, true});
      for (const Array& input : to_visit(array.inputs())) pending.push_back({input});
    }
  }
  return steps;
}

}  // namespace

std::string_view maker_of(const Array& array) { return array.has_primitive() ? array.primitive().name() : ""; }

bool is_product(const Array& step) { return maker_of(step) == "AddMM" || maker_of(step) == "Matmul"; }

bool is_reshape(const Array& step) {
  static const std::set<std::string_view> reshapes{"ExpandDims", "Flatten", "Reshape", "Squeeze", "Unflatten"};
  return reshapes.contains(maker_of(step));
}

bool is_view(const Array& step) {
  static const std::set<std::string_view> others{"AsStrided", "Broadcast", "Slice", "Split", "Transpose"};
  return is_reshape(step) || others.contains(maker_of(step));
}

Arrays steps_towards(const Arrays& results) { return depth_first(results, std::identity()); }

Arrays steps_after_folding(const Arrays& inputs, const Arrays& results) {
  std::unordered_map<uintptr_t, int> depths;  // Of what varies: the most steps between an input and it.
  for (const Array& input : inputs) depths.emplace(input.id(), 0);
  const auto is_constant = [&](const Array& array) { return !depths.contains(array.id()); };
  const auto depth_of = [&](const Array& array) { return depths.at(array.id()); };
  Arrays constants;
  for (const Array& step : steps_towards(results)) {
    if (std::ranges::all_of(step.inputs(), is_constant)) continue;
    int depth = 0;
    for (const Array& input : step.inputs()) depth = is_constant(input) ? depth : std::max(depth, depth_of(input));
    for (const Array& output : step.outputs()) depths.emplace(output.id(), depth + 1);
    std::ranges::copy_if(step.inputs(), std::back_inserter(constants), is_constant);
  }
  std::ranges::copy_if(results, std::back_inserter(constants), is_constant);
  mx::eval(constants);
  // Otherwise each term of a long sum would be computed before the first is added.
  return depth_first(results, [&](Arrays arrays) {
    std::erase_if(arrays, is_constant);
    std::ranges::stable_sort(arrays, {}, depth_of);
    return arrays;
  });
}

}  // namespace mpsrun::lowering
