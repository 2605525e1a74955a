// A call names its overload, and leaves defaults out. A TorchScript node has every argument, and its overload follows
// from their types.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/jit/runtime/operator.h>

#include "base/text.h"
#include "base/wording.h"
#include "graph/import/missing_operator.h"
#include "graph/import/pt2/scope.h"

namespace mpsrun::pt2 {
namespace {

using c10::TypeKind;

// "torch.ops.aten.add.Tensor" is aten::add with the overload Tensor.
c10::OperatorName name_of(const Call& call) {
  const std::vector<std::string> parts = split(call.target, '.');
  if (parts.size() != 5) throw damaged(excerpt(call.target) + " names no operator");
  return {concat(parts[2], "::", parts[3]), parts[4] == "default" ? "" : parts[4]};
}

const Argument* given_for(const Call& call, const c10::FunctionSchema& schema, size_t index) {
  const auto found = std::ranges::find(call.inputs, schema.arguments()[index].name(), &Argument::parameter);
  if (found != call.inputs.end()) return &*found;
  return index < call.inputs.size() && call.inputs[index].parameter.empty() ? &call.inputs[index] : nullptr;
}

c10::TypePtr without_optional(const c10::TypePtr& type) {
  return type->kind() == TypeKind::OptionalType ? type->containedType(0) : type;
}

bool is_none(const Argument& argument) {
  return argument.kind == Argument::Kind::Constant && argument.constant.isNone();
}

c10::DispatchKey autocast_key(c10::DeviceType device) {
  if (device == at::kCPU) return c10::DispatchKey::AutocastCPU;
  return device == at::kMPS ? c10::DispatchKey::AutocastMPS : c10::DispatchKey::AutocastCUDA;
}

class OperatorCall {
 public:
  OperatorCall(Scope& scope, const Call& call, const c10::OperatorHandle& op)
      : scope_(scope),
        graph_(scope.graph()),
        call_(call),
        op_(op),
        schema_(op.schema()),
        result_(call.outputs.empty() ? nullptr : scope.meta_of(call.outputs.front())),
        autocast_dtype_(autocast_dtype()) {}

  void import() {
    require_known_parameters();
    std::vector<Value*> inputs(schema_.arguments().size());
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = input(i);
    Node* node = graph_.insertNode(graph_.create(c10::Symbol::fromQualString(schema_.name()), inputs, 0));
    for (const c10::Argument& result : schema_.returns()) node->addOutput()->setType(result.type());
    require_same_meaning(*node);
    std::vector<Value*> results = node->outputs().vec();
    if (has_bool_as_int_ && result_ && result_->dtype == at::kBool && !schema_.is_mutable() && is_tensor(results.at(0)))
      results[0] = cast(results[0], at::kBool);
    if (!results.empty()) scope_.bind(call_.outputs, results);
  }

 private:
  void require_known_parameters() const {
    for (const Argument& given : call_.inputs) {
      if (!given.parameter.empty() && !schema_.argumentIndexWithName(given.parameter))
        throw MissingOperator(concat(schema_.name(), " with the argument ", excerpt(given.parameter)));
    }
  }

  Value* cast(Value* tensor, c10::ScalarType dtype) {
    return graph_.insert(c10::aten::to, {tensor, static_cast<int64_t>(dtype)});
  }

  std::vector<c10::ScalarType> floating_input_dtypes() const {
    std::vector<c10::ScalarType> dtypes;
    for (const Argument& given : call_.inputs) {
      for (const Argument& item : given.kind == Argument::Kind::List ? given.items : std::vector{given}) {
        const TensorMeta* meta = scope_.meta_of(item);
        if (meta && c10::isFloatingType(meta->dtype)) dtypes.push_back(meta->dtype);
      }
    }
    return dtypes;
  }

  // In an autocast block the graph has no casts, but it records each result's dtype, which is the one that autocast
  // gave the operands.
  std::optional<c10::ScalarType> autocast_dtype() const {
    const auto device = scope_.autocast();
    const bool names_dtype = std::ranges::any_of(
        call_.inputs, [](const Argument& given) { return given.parameter == "dtype" && !is_none(given); });
    if (!device || !result_ || result_->device.type() != *device || !c10::isFloatingType(result_->dtype) ||
        schema_.is_mutable() || names_dtype)
      return std::nullopt;
    // These have no rule of their own on every device, and call operators that have.
    const bool is_composite = schema_.name() == "aten::einsum" || schema_.name() == "aten::tensordot";
    const bool has_rule = op_.hasKernelForDispatchKey(autocast_key(*device));
    const bool changes_dtype = std::ranges::count(floating_input_dtypes(), result_->dtype) == 0;
    return has_rule || is_composite || changes_dtype ? std::optional(result_->dtype) : std::nullopt;
  }

  Value* input(size_t index) {
    const c10::Argument& parameter = schema_.arguments()[index];
    if (const Argument* given = given_for(call_, schema_, index)) return value_as(*given, parameter.type(), index);
    const std::optional<c10::IValue>& standard = parameter.default_value();
    if (!standard) throw damaged(concat(schema_.name(), " is given no ", parameter.name()));
    return standard->isList() ? graph_.insertConstant(*standard)
                              : value_as({.constant = *standard}, parameter.type(), index);
  }

  Value* value_as(const Argument& given, const c10::TypePtr& declared, size_t index) {
    const c10::TypePtr type = without_optional(declared);
    if (is_none(given)) return scope_.value_of(given);
    if (type->kind() == TypeKind::ListType) return list_as(given, type->containedType(0), index);
    Value* value = scope_.value_of(given);
    if (type->kind() == TypeKind::TensorType)
      return is_tensor(value) ? autocast(value, given) : number_for_tensor(given, index);
    if (type->kind() != TypeKind::NumberType) return converted(value, type);
    // To TorchScript, a bool is no Scalar.
    has_bool_as_int_ = has_bool_as_int_ || value->type()->kind() == TypeKind::BoolType;
    return value->type()->kind() == TypeKind::BoolType ? converted(value, c10::IntType::get()) : value;
  }

  Value* list_as(const Argument& given, const c10::TypePtr& item_type, size_t index) {
    // One number may stand for all of a fixed-size list, as a kernel size does.
    const std::vector<Argument> items = given.kind == Argument::Kind::List
                                            ? given.items
                                            : std::vector<Argument>(schema_.arguments()[index].N().value_or(1), given);
    const auto is_integer = [](const Argument& item) { return item.constant.isInt(); };
    if (item_type->kind() == TypeKind::IntType && std::ranges::all_of(items, is_integer)) {
      std::vector<int64_t> integers(items.size());
      std::ranges::transform(items, integers.begin(), [](const Argument& item) { return item.constant.toInt(); });
      return graph_.insertConstant(integers);
    }
    std::vector<Value*> values(items.size());
    std::ranges::transform(items, values.begin(),
                           [&](const Argument& item) { return value_as(item, item_type, index); });
    return graph_.insertNode(graph_.createList(item_type, values))->output();
  }

  Value* autocast(Value* tensor, const Argument& given) {
    const TensorMeta* meta = scope_.meta_of(given);
    const bool is_eligible = meta && c10::isFloatingType(meta->dtype) && meta->dtype != at::kDouble;
    return autocast_dtype_ && is_eligible && meta->dtype != *autocast_dtype_ ? cast(tensor, *autocast_dtype_) : tensor;
  }

  // libtorch drops `x + 0` and `x * 1`, though the first turns -0.0 into 0.0, and both turn a bool into an int64.
  bool would_be_dropped(const Argument& number) const {
    const TensorMeta* operand = scope_.meta_of(call_.inputs.front());
    if (!operand || !number.constant.isInt()) return false;
    if (schema_.name() == "aten::mul") return number.constant.toInt() == 1 && operand->dtype == at::kBool;
    return (schema_.name() == "aten::add" || schema_.name() == "aten::sub") && number.constant.toInt() == 0;
  }

  // add.Tensor may be given a plain number. As its second argument, that makes it add.Scalar, which means the same.
  Value* number_for_tensor(const Argument& number, size_t index) {
    Value* value = scope_.value_of(number);
    const bool is_bool = value->type()->kind() == TypeKind::BoolType;
    const bool has_scalar_overload = index == 1 && !schema_.name().starts_with("aten::copy");
    if (has_scalar_overload && !is_bool && !would_be_dropped(number)) return value;
    if (!result_) throw damaged(schema_.name() + " is given a number for a tensor");
    Value* filling = converted(value, is_bool ? c10::IntType::get() : value->type());
    const torch::jit::NamedValue dtype("dtype", static_cast<int64_t>(result_->dtype));
    // Made from the other operand, it is on that one's device.
    const auto other = std::ranges::find_if(call_.inputs, [&](const Argument& given) { return scope_.meta_of(given); });
    if (other == call_.inputs.end()) return graph_.insert(c10::aten::scalar_tensor, {filling}, {dtype});
    return graph_.insert(c10::aten::new_full, {scope_.value_of(*other), std::vector<int64_t>(), filling}, {dtype});
  }

  // Another overload is as good if it differs only in the types of its arguments, or in ones that are None.
  void require_same_meaning(const Node& node) const {
    const c10::FunctionSchema* chosen = node.maybeSchema();
    bool is_same = chosen && node.getOperator().isC10Op() && chosen->arguments().size() == node.inputs().size() &&
                   chosen->returns().size() == node.outputs().size();
    // The first is named self in some, and input in others.
    for (size_t i = !node.inputs().empty() && is_tensor(node.input(0)) ? 1 : 0; is_same && i < node.inputs().size();
         ++i)
      is_same = chosen->arguments()[i].name() == schema_.arguments()[i].name() || node.input(i)->mustBeNone();
    if (!is_same)
      throw unsupported(concat("these arguments for ", excerpt(call_.target)),
                        "Write that step with other operators, and export it again.");
  }

  Scope& scope_;
  Graph& graph_;
  const Call& call_;
  const c10::OperatorHandle& op_;
  const c10::FunctionSchema& schema_;
  const TensorMeta* result_;
  std::optional<c10::ScalarType> autocast_dtype_;
  bool has_bool_as_int_ = false;
};

// Operators that only an export has, or that TorchScript would drop as having no result.

void skip(Scope& /*scope*/, const Call& /*call*/) {}

void pass_on(Scope& scope, const Call& call) { scope.bind(call.outputs, {scope.value_of(call.inputs.at(0))}); }

// Inserts the TorchScript operator of this name with the same arguments.
auto same_as(const char* name) {
  return [name](Scope& scope, const Call& call) {
    const std::vector<Value*> values = scope.flat_values_of(call.inputs);
    const std::vector<torch::jit::NamedValue> arguments(values.begin(), values.end());
    scope.bind(call.outputs, {scope.graph().insert(c10::Symbol::aten(name), arguments)});
  };
}

void read_number(Scope& scope, const Call& call) {
  const bool is_bool = call.outputs.at(0).type && call.outputs[0].type->kind() == TypeKind::BoolType;
  same_as(is_bool ? "Bool" : "item")(scope, call);
}

// The passes know `to`, and all that it can do to a tensor's place.
void copy_to(Scope& scope, const Call& call) {
  Call to = call;
  to.target = "torch.ops.aten.to.dtype_layout";
  to.inputs.push_back({.constant = true, .parameter = "copy"});
  import_operator(scope, to);
}

void assert_condition(Scope& scope, const Call& call) {
  Value* holds = scope.value_of(call.inputs.at(0));
  insert_check(
      is_tensor(holds) ? scope.graph().insert(c10::aten::Bool, {holds}) : converted(holds, c10::BoolType::get()),
      call.inputs.size() > 1 ? call.inputs[1].constant.toStringRef() : "an assertion of the model failed");
}

void assert_no_linalg_error(Scope& scope, const Call& call) {
  Value* is_fine = insert_script(scope.graph(), "def is_fine(info: Tensor):\n  return not bool(info.any())\n",
                                 {scope.value_of(call.inputs.at(0))});
  insert_check(is_fine,
               call.inputs.at(1).constant.toStringRef() + " failed: a matrix is singular, or not positive definite");
}

// The export puts one before each cast. It names the device of the export, and so stops a model that was moved.
void assert_device(Scope& scope, const Call& call) {
  const auto device = std::ranges::find(call.inputs, "device", &Argument::parameter);
  if (!scope.importing().plain_move_to || device == call.inputs.end() || is_none(*device)) return;
  Value* is_there =
      insert_script(scope.graph(), "def is_there(x: Tensor, device: Device):\n  return x.device.type == device.type\n",
                    {scope.value_of(call.inputs.at(0)), scope.value_of(*device)});
  insert_check(is_there, concat("_assert_tensor_metadata expects a tensor on ", device->constant.toDevice()));
}

const std::map<std::string, std::function<void(Scope&, const Call&)>>& special_operators() {
  static const std::map<std::string, std::function<void(Scope&, const Call&)>> all{
      {"aten::sym_size", same_as("size")},
      {"aten::sym_numel", same_as("numel")},
      {"aten::sym_stride", same_as("stride")},
      {"aten::sym_storage_offset", same_as("storage_offset")},
      {"aten::item", read_number},
      {"aten::_local_scalar_dense", read_number},
      {"aten::lift_fresh_copy", same_as("clone")},
      {"aten::lift_fresh", pass_on},
      {"aten::detach_", pass_on},
      {"aten::_to_copy", copy_to},
      {"aten::_assert_scalar", assert_condition},
      {"aten::_assert_async", assert_condition},
      {"aten::_linalg_check_errors", assert_no_linalg_error},
      {"aten::_assert_tensor_metadata", assert_device},
      {"aten::sym_constrain_range", skip},  // An _assert_scalar follows for each bound.
      {"aten::sym_constrain_range_for_size", skip}};
  return all;
}

}  // namespace

void import_operator(Scope& scope, const Call& call) {
  const c10::OperatorName name = name_of(call);
  if (special_operators().contains(name.name)) {
    special_operators().at(name.name)(scope, call);
  } else if (const ImportCall import = quantization_operator(name.name)) {
    import(scope, call);
  } else if (const auto op = c10::Dispatcher::singleton().findSchema(name)) {
    OperatorCall(scope, call, *op).import();
  } else {
    throw MissingOperator(name.name);
  }
}

std::optional<std::string> missing_operator(const Call& call) {
  if (!call.target.starts_with("torch.ops.") || call.target.starts_with("torch.ops.higher_order.")) return std::nullopt;
  const c10::OperatorName name = name_of(call);
  const bool is_known = special_operators().contains(name.name) || quantization_operator(name.name) != nullptr ||
                        c10::Dispatcher::singleton().findSchema(name);
  return is_known ? std::nullopt : std::optional(name.name);
}

}  // namespace mpsrun::pt2
