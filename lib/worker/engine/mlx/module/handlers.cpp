#include "engine/mlx/module/handlers.h"

#include <sstream>

namespace mpsrun::lowering {

void Handlers::insert(const std::string& names, const Entry& entry) {
  std::istringstream words(names);
  for (std::string name; words >> name;) {
    if (!by_name_.emplace(name, entry).second) throw std::logic_error(name + " has two handlers");
  }
}

void Handlers::add_elementwise(const std::string& names, const std::function<Array(Call&)>& handler) {
  const auto in_either_layout = [handler](Call& call) {
    if (!call.follow_channels_last()) return Results(mx::broadcast_to(handler(call), call.shape()));
    return channels_last_result(mx::broadcast_to(handler(call), channels_moved_last(call.shape())));
  };
  insert(names, {in_either_layout, Kind::Elementwise});
}

const Handler* Handlers::find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &found->second.handler;
}

const Handlers& all_handlers() {
  static const Handlers all = [] {
    Handlers handlers;
    for (const auto add_family :
         {add_activations, add_arithmetic, add_attention, add_convolutions, add_indexing, add_logic, add_movement,
          add_norms, add_ordering, add_packed_layers, add_pooling, add_products, add_recurrent_layers, add_reductions,
          add_resizing, add_sampling, add_views})
      add_family(handlers);
    return handlers;
  }();
  return all;
}

void lower_operation(const Operation& operation, Scope& scope) {
  Call call(operation, scope);
  for (const Tensor& result : operation.results)
    refuse_unless(std::ranges::count(result.shape, 0) == 0, "its result is empty");
  const Results results = (*all_handlers().find(operation.name))(call);
  call.refuse_unread_arguments();
  refuse_unless(results.arrays.size() >= operation.results.size(), "its handler gives only the first of its results");
  for (size_t i = 0; i < operation.results.size(); ++i) {
    const Tensor& wanted = operation.results[i];
    const Array cast = mx::astype(results.arrays[i], mlx_dtype(wanted.dtype));
    const bool is_channels_last = i == 0 && results.first_is_channels_last;
    const Array ordered = is_channels_last ? mx::moveaxis(cast, -1, 1) : cast;
    Lowered lowered{mx::reshape(ordered, call.shape(i))};
    if (is_channels_last && ordered.shape() == call.shape(i) && cast.ndim() > 2) lowered.channels_last = cast;
    scope.tensors.insert_or_assign(wanted.id, lowered);
  }
}

Array sliced(const Array& array, int axis, int start, int stop, int step) {
  mx::Shape starts(array.ndim(), 0);
  mx::Shape stops = array.shape();
  mx::Shape steps(array.ndim(), 1);
  const int position = axis_in(axis, array.ndim());
  std::tie(starts[position], stops[position], steps[position]) = std::tuple(start, stop, step);
  return mx::slice(array, starts, stops, steps);
}

Array taken(Call& call, const Array& array, int axis, const Ints& positions, const mx::Shape& shape) {
  return mx::take(array, call.constants().table(positions, shape, mx::int32), axis);
}

mx::Shape along_axis(int size, int axis, size_t rank) {
  mx::Shape shape(rank - axis, 1);
  shape[0] = size;
  return shape;
}

Array with_a_dimension(Call& call, mx::Dtype dtype) { return mx::atleast_1d(call.array("self", dtype)); }

}  // namespace mpsrun::lowering
