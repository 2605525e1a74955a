// Reading and writing by index. MLX reads any memory for an index out of range, so each is checked.
#include <mlx/utils.h>

#include <algorithm>
#include <numeric>

#include "engine/mlx/module/handlers.h"

namespace mpsrun::lowering {
namespace {

enum class Negatives : uint8_t { AreErrors, CountFromEnd };

// A constant has passed libtorch's own check.
Array checked_index(Call& call, const Tensor& tensor, int size, Negatives negatives = Negatives::AreErrors) {
  refuse_unless(tensor.dtype == Dtype::Int64 || tensor.dtype == Dtype::Int32,
                "the shape of its result depends on a mask");
  if (tensor.constant) return call.array(tensor);
  return call.bounded(call.array(tensor), negatives == Negatives::CountFromEnd ? -size : 0, size - 1);
}

// The indexed dimensions give way to those of the indices: in their place if they are neighbours, and else in front.
Array picked(const Array& x, const Arrays& indices, const Ints& axes) {
  mx::Shape slice = x.shape();
  for (const int axis : axes) slice[axis] = 1;
  Array gathered = mx::gather(x, indices, axes, slice);
  if (axes.back() - axes.front() + 1 != std::ssize(axes)) return gathered;
  const int index_rank = static_cast<int>(gathered.ndim() - x.ndim());
  Ints order(gathered.ndim());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + index_rank, order.begin() + index_rank + axes.front());
  return mx::transpose(gathered, order);
}

// Transformers index their padding mask in this way.
bool picks_all_in_order(Call& call, const Ints& axes) {
  const Tensor& source = call.tensor("self");
  if (element_count(source) != element_count(call.operation().results.front())) return false;
  const mx::StreamContext on_the_cpu(mx::Device::cpu);
  Arrays indices;
  for (const int axis : axes) {
    const Tensor& index = item_of(call.tensors("indices")[axis]);
    if (!index.constant) return false;
    indices.push_back(array_of_constant(index));
  }
  const Array positions = mx::arange(static_cast<int>(element_count(source)));
  const Array picked_positions = picked(mx::reshape(positions, mlx_shape(source.shape)), indices, axes);
  return mx::array_equal(mx::flatten(picked_positions), positions).item<bool>();
}

Array indexed(Call& call) {
  Array x = call.array("self");
  const TensorList& given = call.tensors("indices");
  Arrays indices;
  Ints axes;
  for (int axis = 0; axis < std::ssize(given); ++axis) {
    if (!given[axis]) continue;
    indices.push_back(checked_index(call, item_of(given[axis]), x.shape(axis), Negatives::CountFromEnd));
    axes.push_back(axis);
  }
  refuse_unless(!axes.empty(), "it has no index");
  return picks_all_in_order(call, axes) ? x : picked(x, indices, axes);
}

// ATen lets an index be smaller than the tensor, where MLX would broadcast it.
Array cut_to(const Array& x, const Array& index, std::optional<int> spared_axis) {
  mx::Shape stops = index.shape();
  if (spared_axis) stops[*spared_axis] = x.shape(*spared_axis);
  return mx::slice(x, mx::Shape(x.ndim(), 0), stops);
}

Array gathered_along(Call& call) {
  const Array x = with_a_dimension(call, call.dtype());
  const int axis = call.axis("dim");
  const Array index = mx::atleast_1d(checked_index(call, call.tensor("index"), x.shape(axis)));
  return mx::take_along_axis(cut_to(x, index, axis), index, axis);
}

Array scattered(Call& call, bool adds) {
  refuse_unless(call.dtype() != mx::int64, "Metal scatters no 64-bit integers");
  const Array x = with_a_dimension(call, call.dtype());
  const int axis = call.axis("dim");
  const Array index = mx::atleast_1d(checked_index(call, call.tensor("index"), x.shape(axis)));
  refuse_unless(cut_to(x, index, axis).shape() == x.shape(), "its index covers only a part of the tensor");
  const Array values = call.has("src") ? cut_to(mx::atleast_1d(call.array("src")), index, std::nullopt)
                                       : call.array("value", call.dtype());
  return adds ? mx::scatter_add_axis(x, index, values, axis) : mx::put_along_axis(x, index, values, axis);
}

// Along one axis, at these positions. `values` broadcast against x, with one entry for each position on that axis.
Array with_positions_replaced(const Array& x, int axis, const Array& positions, const Array& values) {
  refuse_unless(x.dtype() != mx::int64, "Metal scatters no 64-bit integers");
  mx::Shape shape = x.shape();
  shape[axis] = static_cast<int>(positions.size());
  const Array index = mx::broadcast_to(mx::reshape(positions, along_axis(shape[axis], axis, x.ndim())), shape);
  return mx::put_along_axis(x, index, mx::broadcast_to(values, shape), axis);
}

Array copied_to_positions(Call& call) {
  const Array x = with_a_dimension(call, call.dtype());
  const int axis = call.axis("dim");
  return with_positions_replaced(x, axis, checked_index(call, call.tensor("index"), x.shape(axis)),
                                 call.array("source"));
}

// x[mask] = number
Array filled_by_mask(Call& call) {
  const TensorList& indices = call.tensors("indices");
  const Array x = call.array("self");
  const Array value = call.array("values", call.dtype());
  refuse_unless(indices.size() == 1 && item_of(indices[0]).dtype == Dtype::Bool && value.size() == 1,
                "its handler takes only one mask and one number");
  const Array mask = call.array(item_of(indices[0]));
  mx::Shape shape = mask.shape();
  shape.resize(x.ndim(), 1);
  return mx::where(mx::reshape(mask, shape), mx::reshape(value, {}), x);
}

// x[:, :, positions] = values
Array put_by_index(Call& call) {
  const TensorList& indices = call.tensors("indices");
  const auto is_given = [](const std::optional<Tensor>& index) { return index.has_value(); };
  refuse_unless(std::ranges::count_if(indices, is_given) == 1, "its handler takes only one index");
  const int axis = static_cast<int>(std::ranges::find_if(indices, is_given) - indices.begin());
  const Tensor& index = item_of(indices[axis]);
  if (index.dtype == Dtype::Bool) return filled_by_mask(call);
  refuse_unless(index.shape.size() == 1, "its handler takes only an index of one dimension");
  const Array x = call.array("self");
  return with_positions_replaced(x, axis, checked_index(call, index, x.shape(axis), Negatives::CountFromEnd),
                                 call.array("values", call.dtype()));
}

Array with_part_replaced(Call& call, std::string_view start_name, int step) {
  const Array x = call.array("self");
  const int axis = call.axis("dim");
  Array part = call.array("src", call.dtype());
  if (part.ndim() < x.ndim()) part = mx::expand_dims(part, axis);
  const int given = call.has(start_name) ? call.integer(start_name) : 0;
  mx::Shape starts(x.ndim(), 0);
  mx::Shape stops = x.shape();
  mx::Shape steps(x.ndim(), 1);
  starts[axis] = given < 0 ? std::max(given + x.shape(axis), 0) : given;
  steps[axis] = part.shape(axis) > 1 ? step : 1;
  stops[axis] = starts[axis] + (part.shape(axis) - 1) * step + 1;
  return mx::slice_update(x, part, starts, stops, steps);
}

}  // namespace

void add_indexing(Handlers& handlers) {
  handlers.add("embedding", [](Call& call) {
    const Array table = call.array("weight");
    return mx::take(table, checked_index(call, call.tensor("indices"), table.shape(0)), 0);
  });
  handlers.add("index_select", [](Call& call) {
    const Array x = with_a_dimension(call, call.dtype());
    return mx::take(x, checked_index(call, call.tensor("index"), x.shape(call.axis("dim"))), call.axis("dim"));
  });
  handlers.add("index _unsafe_index", indexed);
  handlers.add("gather", gathered_along);
  handlers.add("scatter", [](Call& call) { return scattered(call, false); });
  handlers.add("scatter_add", [](Call& call) { return scattered(call, true); });
  handlers.add("index_copy", copied_to_positions);
  handlers.add("index_put", put_by_index);
  handlers.add("slice_scatter", [](Call& call) {
    call.ignore({"end"});
    return with_part_replaced(call, "start", call.integer("step"));
  });
  handlers.add("select_scatter", [](Call& call) { return with_part_replaced(call, "index", 1); });
  handlers.add_elementwise("copy", [](Call& call) {
    call.ignore({"self"});
    return call.array("src", call.dtype());
  });
}

}  // namespace mpsrun::lowering
