#include "graph/plan/guards.h"

#include <torch/csrc/jit/ir/constants.h>

namespace mpsrun {
namespace {

c10::Symbol limits_attribute() { return c10::Symbol::attr("mpsrun_limits"); }
c10::Symbol row_limits_attribute() { return c10::Symbol::attr("mpsrun_row_limits"); }

c10::Symbol finite_result_attribute() { return c10::Symbol::attr("mpsrun_finite_result"); }

// One for each input, and infinite where nothing is required.
std::vector<double> limits_of(const Node& node, c10::Symbol attribute) {
  return node.hasAttribute(attribute) ? node.fs(attribute) : std::vector<double>(node.inputs().size(), HUGE_VAL);
}

void set_limit(Node& node, c10::Symbol attribute, size_t input, double most) {
  std::vector<double> limits = limits_of(node, attribute);
  limits.at(input) = most;
  node.fs_(attribute, limits);
}

// A sum keeps a term that is not finite, so one look at the end of a residual stream serves all its layers.
Value* last_witness_of(Value* value) {
  const auto keeps_it = [](const torch::jit::Use& use) {
    const Node* user = use.user;
    const bool is_reshape = is_plain(user, c10::aten::reshape) && use.offset == 0;
    return (is_reshape || is_unscaled(user, c10::aten::add)) && user->owningBlock() == user->owningGraph()->block();
  };
  const auto next = std::ranges::find_if(value->uses(), keeps_it);
  return next == value->uses().end() ? value : last_witness_of(next->user->output());
}

struct Measurement {
  Value* value = nullptr;
  bool of_row_maxima = false;
  double most = 0;
};

class Guarder {
 public:
  explicit Guarder(Graph& graph) : graph_(graph) {}

  Guards run(const std::vector<Node*>& nodes) {
    for (Node* node : nodes) {
      const std::vector<double> limits = limits_of(*node, limits_attribute());
      const std::vector<double> row_limits = limits_of(*node, row_limits_attribute());
      for (size_t i = 0; i < limits.size(); ++i) {
        if (std::isfinite(limits[i])) require(node->input(i), limits[i]);
        if (std::isfinite(row_limits[i])) add({node->input(i), true, row_limits[i]});
      }
      if (node->hasAttribute(finite_result_attribute()))
        add({last_witness_of(node->output()), false, largest_safe_sum});
      bounds_.derive(*node);
    }
    return insert_measurements();
  }

 private:
  void require(Value* value, double most) {
    if (bounds_.of(value).most > most) {
      bounds_.measure(value, std::min(most, ordinary_magnitude));
      relied_on_.erase(value);
    }
    for (std::vector pending{value}; !pending.empty();) {
      Value* next = pending.back();
      pending.pop_back();
      if (!relied_on_.insert(next).second) continue;
      const Bound& bound = bounds_.of(next);
      if (bound.is_measured) add({next, false, bound.most});
      pending.insert(pending.end(), bound.premises.begin(), bound.premises.end());
    }
  }

  void add(const Measurement& wanted) {
    const auto same = std::ranges::find_if(measurements_, [&](const Measurement& other) {
      return other.value == wanted.value && other.of_row_maxima == wanted.of_row_maxima;
    });
    if (same == measurements_.end()) {
      measurements_.push_back(wanted);
    } else {
      same->most = std::min(same->most, wanted.most);
    }
  }

  // A number that is at least the largest magnitude. A sum of squares keeps NaN on every device, but is too coarse for
  // a limit that ordinary values come near.
  Value* insert_norm(const Measurement& measurement) {
    const torch::jit::WithInsertPoint after(measurement.value->node()->next());
    Value* values = measurement.value;
    if (measurement.of_row_maxima) values = graph_.insert(c10::aten::amax, {values, Sizes{-1}});
    if (measurement.most < 1e6) return graph_.insert(c10::aten::linalg_vector_norm, {values, HUGE_VAL});
    const c10::IValue dtype = dtype_of(values) == at::kHalf ? c10::IValue(at::kFloat) : c10::IValue();
    return graph_.insert(c10::aten::linalg_vector_norm, {values, 2.0}, {{"dtype", dtype}});
  }

  Guards insert_measurements() {
    Guards guards;
    std::map<bool, std::vector<std::pair<Value*, double>>> norms_by_place;
    for (const Measurement& measurement : measurements_) {
      const Value* value = measurement.value;
      if (value->node() == graph_.param_node() && !measurement.of_row_maxima) {
        guards.inputs.emplace_back(value->offset() - 1, measurement.most);
      } else {
        const bool on_host = value->type()->expectRef<c10::TensorType>().device() == c10::Device(at::kCPU);
        norms_by_place[on_host].emplace_back(insert_norm(measurement), measurement.most);
      }
    }
    // Each device's are stacked, so that they are read back in one copy.
    std::vector<Value*> stacks;
    for (const auto& entry : norms_by_place) {
      std::vector<Value*> norms;
      for (const auto& [norm, most] : entry.second) {
        norms.push_back(norm);
        guards.measurements.push_back(most);
      }
      stacks.push_back(norms.size() == 1 ? norms.front() : graph_.insert(c10::aten::stack, {list_of(norms)}));
    }
    if (!stacks.empty()) graph_.return_node()->insertInput(0, list_of(stacks));
    return guards;
  }

  Value* list_of(const std::vector<Value*>& tensors) {
    return graph_.insertNode(graph_.createList(c10::TensorType::get(), tensors))->output();
  }

  Graph& graph_;
  Bounds bounds_;
  std::set<const Value*> relied_on_;
  std::vector<Measurement> measurements_;
};

}  // namespace

void require_bounded(Node& fused, size_t input, double most) {
  set_limit(fused, limits_attribute(), input, std::min(most, safe_magnitude(fused.input(input))));
}

void require_same_bounds(Node& fused, const Node& replaced) {
  if (!replaced.hasAttribute(limits_attribute())) return;
  std::vector<double> limits = limits_of(fused, limits_attribute());
  std::ranges::transform(limits, replaced.fs(limits_attribute()), limits.begin(), std::ranges::min);
  fused.fs_(limits_attribute(), limits);
}

void require_bounded_row_maxima(Node& fused, size_t input, double most) {
  set_limit(fused, row_limits_attribute(), input, most);
}

void require_finite_result(Node& node) { node.i_(finite_result_attribute(), 1); }

bool can_be_guarded(const Growth& growth) {
  return growth.gain * ordinary_magnitude + growth.offset < largest_safe_sum;
}

void require_no_nan(Node& fused, const Growth& growth, std::optional<size_t> residual) {
  require_bounded(fused, 0, largest_safe_sum / std::max(growth.gain, 1.0));
  if (residual) require_bounded(fused, *residual, largest_safe_sum);
}

Guards insert_guards(Graph& graph) {
  std::vector<Node*> nodes = top_nodes(graph);
  // Following bounds reads the weights, so it stops at the last operator that needs one.
  const auto needs_guard = [](const Node* node) {
    return node->hasAttribute(limits_attribute()) || node->hasAttribute(finite_result_attribute());
  };
  while (!nodes.empty() && !needs_guard(nodes.back())) nodes.pop_back();
  return Guarder(graph).run(nodes);
}

}  // namespace mpsrun
