// LSTM, GRU and plain recurrent layers, unrolled over time.
#include <span>
#include <utility>

#include "engine/mlx/module/handlers.h"
#include "engine/mlx/module/products.h"

namespace mpsrun::lowering {
namespace {

// MLX walks a graph by recursion.
constexpr int most_unrolled_steps = 1024;

// The next state, from the input's projection, the state's, and the state. An LSTM's is two arrays, the hidden one
// first.
using Cell = Arrays (*)(Call&, const Array&, const Array&, const Arrays&);

Arrays lstm_step(Call& /*call*/, const Array& of_input, const Array& of_state, const Arrays& state) {
  const Arrays gates = mx::split(of_input + of_state, 4, -1);
  const Array cell = mx::sigmoid(gates[1]) * state.at(1) + mx::sigmoid(gates[0]) * mx::tanh(gates[2]);
  return {mx::sigmoid(gates[3]) * mx::tanh(cell), cell};
}

Arrays gru_step(Call& /*call*/, const Array& of_input, const Array& of_state, const Arrays& state) {
  const Arrays x = mx::split(of_input, 3, -1);
  const Arrays h = mx::split(of_state, 3, -1);
  const Array candidate = mx::tanh(x[2] + mx::sigmoid(x[0] + h[0]) * h[2]);
  return {(state[0] - candidate) * mx::sigmoid(x[1] + h[1]) + candidate};
}

Arrays tanh_step(Call& /*call*/, const Array& of_input, const Array& of_state, const Arrays& /*state*/) {
  return {mx::tanh(of_input + of_state)};
}

Arrays relu_step(Call& call, const Array& of_input, const Array& of_state, const Arrays& /*state*/) {
  return {mx::maximum(of_input + of_state, call.scalar(0, call.dtype()))};
}

Arrays arrays_in(Call& call, std::string_view name) {
  if (call.is_tensor(name)) return {call.array(name, call.dtype())};
  Arrays arrays;
  for (const std::optional<Tensor>& tensor : call.tensors(name))
    arrays.push_back(call.array(item_of(tensor), call.dtype()));
  return arrays;
}

Handler one_step_of(Cell cell) {
  return [cell](Call& call) {
    const mx::Dtype dtype = call.dtype();
    const Arrays state = arrays_in(call, "hx");
    return cell(call, linear(call.array("self", dtype), call.array("w_ih", dtype), call.optional_array("b_ih", dtype)),
                linear(state[0], call.array("w_hh", dtype), call.optional_array("b_hh", dtype)), state);
  };
}

// One direction of one layer. `weights` are the input's and the state's, and then their biases, if any.
Array run_over_time(Call& call, Cell cell, const Array& x, std::span<const Array> weights, bool is_reversed,
                    Arrays& state) {
  const auto bias = [&](size_t index) { return index < weights.size() ? std::optional(weights[index]) : std::nullopt; };
  Arrays steps = mx::unstack(linear(x, weights[0], bias(2)), 0);
  for (size_t i = 0; i < steps.size(); ++i) {
    Array& step = steps[is_reversed ? steps.size() - 1 - i : i];
    state = cell(call, step, linear(state[0], weights[1], bias(3)), state);
    step = state[0];
  }
  return mx::stack(steps, 0);
}

Handler layers_of(Cell cell) {
  return [cell](Call& call) {
    call.ignore({"dropout", "train"});  // A call that draws random numbers does not get here.
    const bool is_batch_first = call.flag("batch_first");
    Array x = call.array("input", call.dtype());
    if (is_batch_first) x = mx::swapaxes(x, 0, 1);
    const int directions = call.flag("bidirectional") ? 2 : 1;
    const int runs = call.integer("num_layers") * directions;
    const size_t weights_of_run = call.flag("has_biases") ? 4 : 2;
    const Arrays weights = arrays_in(call, "params");
    refuse_unless(weights.size() == runs * weights_of_run, "it has projections");
    refuse_unless(x.shape(0) * runs <= most_unrolled_steps, "it has too many steps to unroll");

    const Arrays first_states = arrays_in(call, "hx");
    std::vector<Arrays> last_states(first_states.size());
    Arrays of_layer;
    for (int run = 0; run < runs; ++run) {
      Arrays state;
      for (const Array& all : first_states) state.push_back(mx::squeeze(sliced(all, 0, run, run + 1), 0));
      const auto own_weights = std::span(weights).subspan(run * weights_of_run, weights_of_run);
      of_layer.push_back(run_over_time(call, cell, x, own_weights, run % directions == 1, state));
      for (size_t i = 0; i < state.size(); ++i) last_states[i].push_back(state[i]);
      if (std::ssize(of_layer) == directions) x = mx::concatenate(std::exchange(of_layer, {}), -1);
    }
    Arrays results{is_batch_first ? mx::swapaxes(x, 0, 1) : x};
    for (const Arrays& states : last_states) results.push_back(mx::stack(states, 0));
    return results;
  };
}

}  // namespace

void add_recurrent_layers(Handlers& handlers) {
  for (const auto& [name, cell] : std::map<std::string, Cell>{
           {"lstm", lstm_step}, {"gru", gru_step}, {"rnn_tanh", tanh_step}, {"rnn_relu", relu_step}}) {
    handlers.add(name, layers_of(cell));
    handlers.add(name + "_cell", one_step_of(cell));
  }
}

}  // namespace mpsrun::lowering
