#include "engine/mlx/tracer.h"

#include <ATen/ops/empty.h>

#include "device/emulator/faults.h"
#include "engine/mlx/node_roles.h"
#include "engine/mlx/operations.h"
#include "graph/ir/operator_kinds.h"
#include "graph/runtime/evaluate.h"
#include "graph/runtime/foreign_device.h"

namespace mpsrun {
namespace {

// Where a tensor of the dry run comes from. With neither a position nor an id, it is a constant.
struct Origin {
  c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> address;  // Keeps that from being used again.
  std::optional<size_t> position{};                                            // Among the tensors that are read.
  std::optional<int64_t> id{};                                                 // Of its present value in the trace.
  bool is_known_on_host = true;
};

void object_unless(bool condition, const std::string& objection) {
  if (!condition) throw std::invalid_argument(objection);
}

void require_held(const at::Tensor& tensor) {
  const std::string objection = objection_to_tensor(tensor);
  object_unless(objection.empty(), objection);
}

// Up to the last that something reads.
std::vector<at::Tensor> wanted_results(const Node& node, Stack results) {
  while (results.size() > 1 && !node.output(results.size() - 1)->hasUses()) results.pop_back();
  return tensors_in(results);
}

// Why a region is right although MLX's arrays are values: no view of a tensor that is written to is ever lowered. So a
// tensor that the region made has no other name, and a write only gives it a new value. A tensor from before the region
// may have views anywhere, so a write to it is the region's last step, and is copied back.
class Tracer {
 public:
  Tracer(const CallValues& before, const GraphFacts& facts, const MlxTarget& mlx)
      : before_(before), facts_(facts), mlx_(mlx) {}

  MlxRegion run(Node& first, const Node& end) {
    for (Node* node = &first; node != &end && !has_written_back_; node = node->next()) {
      if (node->kind() == c10::prim::Constant) continue;
      if (!take(*node)) break;
      region_.nodes.push_back(node);
      note_donations(*node);
      if (!facts_.dying.contains(node)) continue;
      for (const Value* value : facts_.dying.at(node)) {
        if (before_.has(value)) region_.last_reads.push_back(value);
        made_.erase(value);
      }
    }
    region_.signature = region_signature(before_.at(region_.reads));
    collect_results();
    region_.keeps_arrays = facts_.keeps_arrays;
    trace_.donations = region_.donations;
    if (!trace_.operations.empty()) region_.function = mlx_.library->compile(std::move(trace_), mlx_.target);
    return std::move(region_);
  }

 private:
  bool is_written(const Value* value) const { return facts_.written.contains(value); }

  bool is_sketch() const { return mlx_.dry_run == DryRun::Sketched; }

  Origin& origin_of(const at::Tensor& tensor) {
    return origins_
        .try_emplace(tensor.unsafeGetTensorImpl(), Origin{decltype(Origin::address)(tensor.getIntrusivePtr())})
        .first->second;
  }

  // The dry run needs values, so it works on copies of the tensors that are on MLX.
  c10::IValue for_dry_run(const c10::IValue& held) {
    if (std::ranges::none_of(tensors_in(held), mlx_elements_of)) return held;
    return map_tensors(held, [&](const at::Tensor& tensor) {
      if (mlx_elements_of(tensor) == nullptr) return tensor;
      at::Tensor& copy = host_copies_[tensor.unsafeGetTensorImpl()];
      if (!copy.defined()) copy = is_sketch() && tensor.is_floating_point() ? blank_like(tensor) : on_cpu(tensor);
      origin_of(copy).is_known_on_host = is_known_on_host(tensor);
      return copy;
    });
  }

  void note_donations(const Node& node) {
    for (const Value* value : node.outputs()) {
      const auto target = facts_.donated.find(value);
      if (target == facts_.donated.end()) continue;
      const c10::IValue old =
          made_.has(target->second) ? made_.at(target->second) : for_dry_run(before_.at(target->second));
      const auto input = std::ranges::find(region_.inputs, origin_of(old.toTensor()).position.value_or(SIZE_MAX));
      if (input != region_.inputs.end())
        donors_[made_.at(value).toTensor().unsafeGetTensorImpl()] = input - region_.inputs.begin();
    }
  }

  c10::IValue read(Value* value) {
    if (made_.has(value)) return made_.at(value);
    c10::IValue held = for_dry_run(before_.at(value));
    const bool is_constant = value->node()->kind() == c10::prim::Constant && !is_written(value);
    if (is_constant || std::ranges::count(region_.reads, value) > 0) return held;
    region_.reads.push_back(value);
    for (const at::Tensor& tensor : tensors_in(held)) {
      Origin& origin = origin_of(tensor);
      origin.position = origin.position.value_or(tensors_read_);
      ++tensors_read_;
    }
    return held;
  }

  bool has_handler(const Node& node) const {
    return is_operator(node) && mlx_.library->has_handler(OperatorNames::plain_name(node));
  }

  // Returns false, with the objection in the region, if the node is left to libtorch.
  bool take(Node& node) {
    region_.objection = is_kept_on_host(node) ? "--cpu-op asks for it" : "mpsrun has no MLX handler for it";
    if (is_kept_on_host(node) || !node.blocks().empty()) return false;
    Stack arguments;
    for (const Value* input : node.inputs())
      arguments.push_back(made_.has(input) ? made_.at(input) : before_.at(input));
    const bool is_foreseen = follows_from_signature(node, arguments);
    if (!is_foreseen && !has_handler(node)) return false;
    for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = read(node.input(i));
    try {
      made_.set(node.outputs(), is_foreseen ? foresee(node, arguments) : lower(node, arguments));
      return true;
    } catch (const std::invalid_argument& objection) {
      region_.objection = objection.what();
      return false;
    }
  }

  // A new tensor becomes a constant, or a copy of one if it is written to.
  Stack foresee(Node& node, Stack stack) {
    evaluate(node, stack);
    for (const Value* output : node.outputs()) {
      if (!is_written(output)) continue;
      const c10::IValue& result = stack[output->offset()];
      object_unless(result.isTensor(), "its result is changed later");
      if (!is_operator(node) || !node.kind().is_aten() || node.kind() == c10::aten::__getitem__) {
        object_unless(origins_.contains(result.toTensor().unsafeGetTensorImpl()), "its result is changed later");
        continue;
      }
      require_held(result.toTensor());
      const lowering::Operation copy{"clone", {{"self", lowered_constant(result.toTensor().clone())}}, {}};
      append(copy, {result.toTensor()});
    }
    return stack;
  }

  lowering::ArgumentValue lowered(const at::Tensor& tensor) {
    Origin& origin = origin_of(tensor);
    const bool is_constant = !origin.position && !origin.id;
    // A trace records each number as such a tensor.
    if (is_constant && tensor.scalar_type() == at::kDouble && tensor.dim() == 0) return tensor.item<double>();
    require_held(tensor);
    if (is_constant) return lowered_constant(tensor);
    if (origin.position && !origin.id) {
      origin.id = ++last_id_;
      trace_.inputs.push_back(lowered_variable(tensor, last_id_));
      trace_.inputs.back().is_on_host = origin.is_known_on_host;
      region_.inputs.push_back(*origin.position);
    }
    return lowered_variable(tensor, origin.id.value_or(0));
  }

  void append(lowering::Operation operation, const std::vector<at::Tensor>& results) {
    for (const at::Tensor& result : results) {
      require_held(result);
      operation.results.push_back(lowered_variable(result, ++last_id_));
    }
    const std::string objection = mlx_.library->objection_to(operation, mlx_.target);
    object_unless(objection.empty(), objection);
    for (size_t i = 0; i < results.size(); ++i) origin_of(results[i]).id = operation.results[i].id;
    trace_.operations.push_back(std::move(operation));
  }

  Stack lower(Node& node, const Stack& arguments) {
    const std::string objection = objection_to_effects(node, arguments);
    object_unless(objection.empty(), objection);
    const bool is_in_place = writes_to_input(node, 0);
    const std::optional<size_t> outer_target = is_in_place ? origin_of(arguments[0].toTensor()).position : std::nullopt;
    object_unless(!outer_target || !only_stores(node), "it only stores");
    object_unless(!is_in_place || outer_target || origin_of(arguments[0].toTensor()).id, "it writes to a constant");

    Stack results = arguments;
    if (outer_target) results[0] = arguments[0].toTensor().clone();
    (is_sketch() ? sketch : evaluate)(node, results);
    const bool gives_its_operand =
        !is_in_place && results.size() == 1 && results[0].isTensor() && results[0].is(arguments[0]);
    if (gives_its_operand) return results;
    const std::vector<at::Tensor> wanted = wanted_results(node, results);
    object_unless(!wanted.empty(), "it makes no tensor");
    if (!is_in_place && !has_computed(node, arguments, results)) require_view_is_a_value(node);

    append(operation_for(node, arguments, [&](const at::Tensor& tensor) { return lowered(tensor); }), wanted);
    if (mlx_.has_planted_faults) plant_fault(node, arguments, wanted.front());
    ++region_.operators;
    if (!outer_target) return results;
    add_output(wanted.front(), outer_target);
    has_written_back_ = true;
    return {arguments[0]};
  }

  void require_view_is_a_value(const Node& node) const {
    const auto written = [&](const Value* value) { return is_written(value); };
    object_unless(!facts_.depends_on_layout && std::ranges::none_of(node.inputs(), written) &&
                      std::ranges::none_of(node.outputs(), written),
                  "its result shares memory");
  }

  void plant_fault(const Node& node, const Stack& arguments, const at::Tensor& result) {
    const auto fault = emulator::trigger_fault(node.schema(), arguments);
    if (!fault || !result.is_floating_point()) return;
    const double factor = fault == emulator::Fault::Nan ? NAN : 0.5;
    append({"mul", {{"self", lowered(result)}, {"other", factor}}, {}}, {result});
  }

  // Returns its position after the tensors that are read.
  size_t add_output(const at::Tensor& tensor, std::optional<size_t> overwrites = std::nullopt) {
    trace_.outputs.push_back(lowered_variable(tensor, origin_of(tensor).id.value_or(0)));
    const at::Tensor like = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
    region_.outputs.push_back({like.sizes().vec(), like.strides().vec(), tensor.scalar_type(), overwrites});
    const size_t position = region_.outputs.size() - 1;
    const auto donor = donors_.find(tensor.unsafeGetTensorImpl());
    if (donor != donors_.end()) region_.donations.push_back({donor->second, position});
    return position;
  }

  void collect_results() {
    for (Node* node : region_.nodes) {
      std::ranges::copy_if(node->outputs(), std::back_inserter(region_.results),
                           [&](const Value* value) { return made_.has(value); });
    }
    region_.result_forms = map_tensors(made_.at(region_.results), [&](const at::Tensor& tensor) {
      const Origin& origin = origin_of(tensor);
      if (!origin.position && !origin.id) return tensor;
      at::Tensor form = at::empty({0});
      region_.positions[form.unsafeGetTensorImpl()] =
          origin.position ? *origin.position : tensors_read_ + add_output(tensor);
      return form;
    });
  }

  const CallValues& before_;
  const GraphFacts& facts_;
  const MlxTarget& mlx_;
  CallValues made_;
  std::unordered_map<const c10::TensorImpl*, Origin> origins_;
  std::unordered_map<const c10::TensorImpl*, at::Tensor> host_copies_;
  std::unordered_map<const c10::TensorImpl*, size_t> donors_;  // For an updated tensor, the input that it was.
  size_t tensors_read_ = 0;
  int64_t last_id_ = 0;
  bool has_written_back_ = false;
  lowering::Trace trace_;
  MlxRegion region_;
};

}  // namespace

MlxRegion trace_region(Node& first, const Node& end, const CallValues& values, const GraphFacts& facts,
                       const MlxTarget& mlx) {
  return Tracer(values, facts, mlx).run(first, end);
}

}  // namespace mpsrun
