#include "engine/mlx/module/view_chains.h"

#include <mlx/primitives.h>

#include <algorithm>
#include <optional>
#include <unordered_map>

namespace mpsrun::lowering {
namespace {

// Where a view's elements are among those of `base`, counted in row-major order.
struct Chain {
  Array base;
  mx::Strides strides;
  int64_t offset = 0;
  int length = 0;
};

mx::Strides row_major_strides(const mx::Shape& shape) {
  mx::Strides strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

// Nothing if the new shape needs a copy. An axis of size 1 gets the stride that it would have in row-major order.
std::optional<mx::Strides> strides_after_reshape(const mx::Shape& shape, const mx::Strides& strides,
                                                 const mx::Shape& new_shape) {
  mx::Strides new_strides(new_shape.size());
  size_t untaken = shape.size();
  // The run of evenly spaced elements from which the next axes are cut.
  int64_t run = 1;
  int64_t spacing = 1;
  for (size_t axis = new_shape.size(); axis-- > 0;) {
    while (run % new_shape[axis] != 0) {
      --untaken;
      if (shape[untaken] == 1) continue;
      if (run == 1) spacing = strides[untaken];
      if (strides[untaken] != run * spacing) return std::nullopt;
      run *= shape[untaken];
    }
    new_strides[axis] = spacing;
    run /= new_shape[axis];
    spacing *= new_shape[axis];
  }
  return new_strides;
}

// Nothing if the step does not continue the chain of its input.
std::optional<Chain> continued(Chain chain, const Array& step) {
  const mx::Strides before = chain.strides;
  ++chain.length;
  if (maker_of(step) == "Transpose") {
    const std::vector<int> order = static_cast<const mx::Transpose&>(step.primitive()).state();
    for (size_t i = 0; i < order.size(); ++i) chain.strides[i] = before[order[i]];
    return chain;
  }
  if (maker_of(step) == "Slice") {
    const auto [starts, stops, steps] = static_cast<const mx::Slice&>(step.primitive()).state();
    for (size_t i = 0; i < starts.size(); ++i) {
      if (steps[i] < 0) return std::nullopt;
      chain.offset += starts[i] * before[i];
      chain.strides[i] *= steps[i];
    }
    return chain;
  }
  const auto strides = strides_after_reshape(step.inputs()[0].shape(), before, step.shape());
  if (!strides) return std::nullopt;
  chain.strides = *strides;
  return chain;
}

bool is_link(const Array& step) {
  return step.size() > 0 && (is_reshape(step) || maker_of(step) == "Transpose" || maker_of(step) == "Slice");
}

class Shortener {
 public:
  // Steps come after those that they read.
  void take(const Array& step) {
    if (is_link(step) && continue_chain(step)) return;
    for (Array output : step.outputs()) {
      for (Array& input : output.inputs()) input = shortest(input);
    }
  }

 private:
  bool continue_chain(const Array& step) {
    const Array& input = step.inputs()[0];
    const auto known = chains_.find(input.id());
    const bool is_first = known == chains_.end();
    const auto chain = continued(is_first ? Chain{input, row_major_strides(input.shape())} : known->second, step);
    if (chain) chains_.emplace(step.id(), *chain);
    return chain.has_value();
  }

  Array shortest(const Array& array) {
    const auto chain = chains_.find(array.id());
    if (chain == chains_.end()) return array;
    if (!shortened_.contains(array.id())) shortened_.emplace(array.id(), in_fewest_views(array, chain->second));
    return shortened_.at(array.id());
  }

  static Array in_fewest_views(const Array& view, const Chain& chain) {
    const Array& base = chain.base;
    // MLX reads the strides of axes of size 1 too, when it asks whether a matrix needs a copy.
    const mx::Strides strides =
        strides_after_reshape(view.shape(), chain.strides, view.shape()).value_or(chain.strides);
    if (view.size() == base.size() && strides == row_major_strides(view.shape()))
      return mx::reshape(base, view.shape());
    // Of a base in another order than row-major, each strided view would make a whole copy.
    return is_product(base) && chain.length > 1 ? mx::as_strided(base, view.shape(), strides, chain.offset) : view;
  }

  std::unordered_map<uintptr_t, Chain> chains_;
  std::unordered_map<uintptr_t, Array> shortened_;
};

}  // namespace

void shorten_view_chains(const Arrays& results) {
  Shortener shortener;
  // While these are held, no new array gets the id of one that is replaced.
  const Arrays steps = primitives_towards(results);
  for (const Array& step : steps) shortener.take(step);
}

}  // namespace mpsrun::lowering
