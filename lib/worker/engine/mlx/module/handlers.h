// The table of ATen operators that MLX runs. Each family is a file of handlers/.
#pragma once

#include "engine/mlx/module/call.h"

namespace mpsrun::lowering {

// Each is then given the shape and the dtype that libtorch's result has.
struct Results {
  Results(Array only) : arrays{std::move(only)} {}
  Results(Arrays all) : arrays(std::move(all)) {}

  Arrays arrays;
  bool first_is_channels_last = false;
};

inline Results channels_last_result(Array array) {
  Results results(std::move(array));
  results.first_is_channels_last = true;
  return results;
}

using Handler = std::function<Results(Call&)>;

class Handlers {
 public:
  // `names` are between spaces.
  void add(const std::string& names, const Handler& handler) { insert(names, {handler, Kind::Other}); }

  // For an operator that treats each element alone. It works in whichever layout its operands have.
  void add_elementwise(const std::string& names, const std::function<Array(Call&)>& handler);

  // For an operator that only gives elements other positions.
  void add_view(const std::string& names, const Handler& handler) { insert(names, {handler, Kind::View}); }

  // Null if there is none.
  const Handler* find(const std::string& name) const;

  bool is_elementwise(const Operation& operation) const {
    return by_name_.at(operation.name).kind == Kind::Elementwise;
  }
  bool is_view(const Operation& operation) const { return by_name_.at(operation.name).kind == Kind::View; }

 private:
  enum class Kind : uint8_t { Elementwise, View, Other };

  struct Entry {
    Handler handler;
    Kind kind;
  };

  void insert(const std::string& names, const Entry& entry);

  std::map<std::string, Entry> by_name_;
};

const Handlers& all_handlers();

// Runs its handler, and adds its results to the scope.
void lower_operation(const Operation& operation, Scope& scope);

void add_activations(Handlers& handlers);
void add_arithmetic(Handlers& handlers);
void add_attention(Handlers& handlers);
void add_convolutions(Handlers& handlers);
void add_indexing(Handlers& handlers);
void add_logic(Handlers& handlers);
void add_movement(Handlers& handlers);
void add_norms(Handlers& handlers);
void add_ordering(Handlers& handlers);
void add_packed_layers(Handlers& handlers);
void add_pooling(Handlers& handlers);
void add_products(Handlers& handlers);
void add_recurrent_layers(Handlers& handlers);
void add_reductions(Handlers& handlers);
void add_resizing(Handlers& handlers);
void add_sampling(Handlers& handlers);
void add_views(Handlers& handlers);

// What several families do.

// Elements [start, stop) of one axis.
Array sliced(const Array& array, int axis, int start, int stop, int step = 1);

// A sum that keeps its axes, divided by a broadcast number.
Array mean_over(Call& call, const Array& x, const Ints& axes);
bool is_mean(Call& call, const Array& array);

// The elements at these positions of one axis, which takes their shape.
Array taken(Call& call, const Array& array, int axis, const Ints& positions, const mx::Shape& shape);

// The shape in which values that go along this axis broadcast against an array of this rank.
mx::Shape along_axis(int size, int axis, size_t rank);

// The first argument, with one dimension if it has none.
Array with_a_dimension(Call& call, mx::Dtype dtype);

}  // namespace mpsrun::lowering
