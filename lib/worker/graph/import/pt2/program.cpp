#include "graph/import/pt2/program.h"

#include <ATen/core/jit_type.h>
#include <torch/version.h>

#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/schema.h"

namespace mpsrun::pt2 {
namespace {

// Not the ordered kind, whose lookups are linear.
using Document = nlohmann::json;
using ModuleTypes = std::map<std::string, std::string>;

constexpr int64_t known_major_schema = 8;

Document parse_document(std::string_view text) {
  return Document::parse(text, [](int depth, Document::parse_event_t /*event*/, Document& /*parsed*/) {
    require_within(Limit::Nesting, depth);
    return true;
  });
}

const Document& array_at(const Document& object, const char* key) {
  const Document& array = object.at(key);
  if (!array.is_array()) throw damaged(concat(key, " is no list"));
  return array;
}

int64_t integer_of(const Document& number) {
  if (!number.is_number_integer()) throw damaged("a whole number is missing");
  return number.get<int64_t>();
}

// A union is an object with one key.
std::pair<std::string, const Document&> chosen_member(const Document& choice) {
  if (!choice.is_object() || choice.size() != 1) throw damaged("a value is of no single kind");
  return {choice.begin().key(), choice.begin().value()};
}

template <class Enum>
Enum translated(const std::map<int64_t, Enum>& table, const Document& code, const char* what) {
  const auto found = table.find(integer_of(code));
  if (found == table.end())
    throw unsupported(concat("the unknown ", what, ' ', integer_of(code)), "Export it with PyTorch " TORCH_VERSION ".");
  return found->second;
}

c10::ScalarType dtype_of(const Document& code) {
  static const std::map<int64_t, c10::ScalarType> dtypes{{1, at::kByte},
                                                         {2, at::kChar},
                                                         {3, at::kShort},
                                                         {4, at::kInt},
                                                         {5, at::kLong},
                                                         {6, at::kHalf},
                                                         {7, at::kFloat},
                                                         {8, at::kDouble},
                                                         {9, at::kComplexHalf},
                                                         {10, at::kComplexFloat},
                                                         {11, at::kComplexDouble},
                                                         {12, at::kBool},
                                                         {13, at::kBFloat16},
                                                         {28, at::kUInt16},
                                                         {29, at::kFloat8_e4m3fn},
                                                         {30, at::kFloat8_e5m2},
                                                         {31, at::kFloat8_e4m3fnuz},
                                                         {32, at::kFloat8_e5m2fnuz},
                                                         {33, at::kFloat8_e8m0fnu},
                                                         {34, at::kUInt32},
                                                         {35, at::kUInt64}};
  return translated(dtypes, code, "dtype");
}

c10::Layout layout_of(const Document& code) {
  static const std::map<int64_t, c10::Layout> layouts{{1, at::kSparse},    {2, at::kSparseCsr}, {3, at::kSparseCsc},
                                                      {4, at::kSparseBsr}, {5, at::kSparseBsc}, {6, at::kMkldnn},
                                                      {7, at::kStrided}};
  return translated(layouts, code, "layout");
}

c10::MemoryFormat memory_format_of(const Document& code) {
  using enum c10::MemoryFormat;
  static const std::map<int64_t, c10::MemoryFormat> formats{
      {1, Contiguous}, {2, ChannelsLast}, {3, ChannelsLast3d}, {4, Preserve}};
  return translated(formats, code, "memory format");
}

c10::Device device_of(const Document& device) {
  const Document index = device.value("index", Document());
  return {device.at("type").get<std::string>() + (index.is_null() ? "" : concat(':', integer_of(index)))};
}

// Infinities and NaN are strings.
double float_of(const Document& number) {
  if (!number.is_string()) return number.get<double>();
  const auto spelled = parse_decimal(number.get<std::string>());
  if (!spelled) throw damaged("a number is missing");
  return *spelled;
}

Size size_of(const Document& size) {
  const auto [kind, value] = chosen_member(size);
  if (kind == "as_int") return {integer_of(value)};
  const Document hint = value.value("hint", Document());
  return {hint.contains("as_int") ? integer_of(hint.at("as_int")) : 0, value.at("expr_str").get<std::string>()};
}

TensorMeta meta_of(const Document& json) {
  TensorMeta meta{dtype_of(json.at("dtype")), {}, device_of(json.at("device"))};
  for (const Document& size : array_at(json, "sizes")) meta.sizes.push_back(size_of(size));
  return meta;
}

Argument named(const Document& name, c10::TypePtr type) {
  return {.kind = Argument::Kind::Name, .name = name.get<std::string>(), .type = std::move(type)};
}

std::optional<c10::IValue> constant_of(const std::string& kind, const Document& value) {
  if (kind == "as_none") return c10::IValue();
  if (kind == "as_int") return integer_of(value);
  if (kind == "as_float") return float_of(value);
  if (kind == "as_bool") return value.get<bool>();
  if (kind == "as_string" || kind == "as_operator") return value.get<std::string>();
  if (kind == "as_complex") return c10::complex<double>(float_of(value.at("real")), float_of(value.at("imag")));
  if (kind == "as_scalar_type") return dtype_of(value);
  if (kind == "as_layout") return layout_of(value);
  if (kind == "as_memory_format") return memory_format_of(value);
  if (kind == "as_device") return device_of(value);
  return std::nullopt;
}

Subgraph graph_of(const Document& graph, ModuleTypes& module_types);

Argument argument_of(const std::string& kind, const Document& value, ModuleTypes& module_types) {
  static const std::map<std::string, c10::TypePtr> symbolic{{"as_sym_int", c10::IntType::get()},
                                                            {"as_sym_float", c10::FloatType::get()},
                                                            {"as_sym_bool", c10::BoolType::get()}};
  static const std::map<std::string, std::string> lists_of_lists{
      {"as_nested_tensors", "as_tensors"}, {"as_int_lists", "as_ints"}, {"as_float_lists", "as_floats"}};
  if (const auto constant = constant_of(kind, value)) return {.constant = *constant};
  if (kind == "as_tensor") return named(value.at("name"), c10::TensorType::get());
  if (symbolic.contains(kind) || kind == "as_optional_tensor") {
    const auto [inner_kind, inner] = chosen_member(value);
    if (inner_kind == "as_name" && symbolic.contains(kind)) return named(inner, symbolic.at(kind));
    return argument_of(inner_kind, inner, module_types);
  }
  if (kind == "as_graph") {
    return {.kind = Argument::Kind::Graph,
            .graph = std::make_shared<Subgraph>(graph_of(value.at("graph"), module_types))};
  }
  if (!kind.ends_with('s') || !value.is_array()) {
    throw unsupported(kind == "as_custom_obj" ? "an object of a custom class" : "an argument " + excerpt(kind),
                      "Export a model whose operators take only tensors, numbers and lists of them.");
  }
  const std::string item_kind =
      lists_of_lists.contains(kind) ? lists_of_lists.at(kind) : kind.substr(0, kind.size() - 1);
  Argument list{.kind = Argument::Kind::List};
  for (const Document& item : value) list.items.push_back(argument_of(item_kind, item, module_types));
  return list;
}

Argument argument_of(const Document& choice, ModuleTypes& module_types) {
  const auto [kind, value] = chosen_member(choice);
  return argument_of(kind, value, module_types);
}

std::vector<Argument> arguments_at(const Document& object, const char* key, ModuleTypes& module_types) {
  std::vector<Argument> arguments;
  for (const Document& choice : array_at(object, key)) arguments.push_back(argument_of(choice, module_types));
  return arguments;
}

// The stack is "key,path,type;key,path,type", outermost first.
std::string innermost_module(const std::string& stack, ModuleTypes& module_types) {
  std::string path;
  for (const std::string& entry : split(stack, ';')) {
    const std::vector<std::string> fields = split(entry, ',');
    if (fields.size() != 3 || fields[1].starts_with("_empty_nn_module_stack")) continue;
    path = fields[1];
    module_types.emplace(path, fields[2].substr(fields[2].rfind('.') + 1));
  }
  return path;
}

Call call_of(const Document& node, ModuleTypes& module_types) {
  const Document& metadata = node.at("metadata");
  Call call{node.at("target").get<std::string>(),
            {},
            arguments_at(node, "outputs", module_types),
            metadata.value("stack_trace", ""),
            innermost_module(metadata.value("nn_module_stack", ""), module_types)};
  for (const Document& input : array_at(node, "inputs"))
    call.inputs.emplace_back(argument_of(input.at("arg"), module_types)).parameter = input.at("name");
  return call;
}

Subgraph graph_of(const Document& graph, ModuleTypes& module_types) {
  Subgraph parsed;
  parsed.inputs = arguments_at(graph, "inputs", module_types);
  parsed.outputs = arguments_at(graph, "outputs", module_types);
  for (const Document& node : array_at(graph, "nodes")) parsed.calls.push_back(call_of(node, module_types));
  for (const auto& entry : graph.at("tensor_values").items()) parsed.tensors[entry.key()] = meta_of(entry.value());
  for (const auto& entry : graph.at("sym_int_values").items()) parsed.integers[entry.key()] = size_of(entry.value());
  return parsed;
}

// Dicts and transformers' outputs list their keys. A dataclass has a second list, and a defaultdict an object.
std::vector<std::string> keys_in(const Document& context) {
  if (context.contains("dict_context")) return keys_in(context.at("dict_context"));
  if (!context.is_array()) return {};
  if (!context.empty() && context.front().is_array()) return keys_in(context.front());
  return texts_of(context, [](const Document& key) { return key.is_string() ? key.get<std::string>() : key.dump(); });
}

Tree tree_of(const Document& spec, const Document& named_tuples) {
  if (spec.at("type").is_null()) return {};
  const std::string type = spec.at("type");
  Tree tree{type == "builtins.list" ? Tree::Kind::List : Tree::Kind::Tuple};
  for (const Document& child : array_at(spec, "children_spec")) tree.children.push_back(tree_of(child, named_tuples));
  const Document& context = spec.at("context");
  if (type == "collections.namedtuple") {
    const std::string name = context;
    if (named_tuples.contains(name)) tree.keys = named_tuples.at(name).at("field_names");
  } else if (!context.is_string()) {
    tree.keys = keys_in(context);
  } else if (const std::string text = context; Document::accept(text)) {
    tree.keys = keys_in(parse_document(text));
  }
  const bool has_keys = std::set(tree.keys.begin(), tree.keys.end()).size() == tree.children.size() &&
                        tree.keys.size() == tree.children.size() && (!tree.keys.empty() || type == "builtins.dict");
  if (has_keys) {
    tree.kind = type == "collections.namedtuple" ? Tree::Kind::NamedTuple : Tree::Kind::Dict;
    return tree;
  }
  tree.keys.clear();
  for (size_t i = 0; i < tree.children.size(); ++i) tree.keys.push_back(std::to_string(i));
  return tree;
}

// The inputs are a pair of positional and keyword arguments.
Tree parameters_of(const Tree& inputs, const Document& names) {
  Tree parameters = inputs.children.at(0);
  for (std::string& key : parameters.keys) key.insert(0, "arg");
  std::ranges::copy(inputs.children.at(1).keys, std::back_inserter(parameters.keys));
  std::ranges::copy(inputs.children.at(1).children, std::back_inserter(parameters.children));
  if (names.is_array() && names.size() == parameters.keys.size()) parameters.keys = names;
  return parameters;
}

Role role_of(const Document& spec) {
  using enum Role::Kind;
  static const std::map<std::string, std::pair<Role::Kind, std::string>> roles{
      {"user_input", {User, ""}},
      {"constant_input", {User, ""}},
      {"user_output", {User, ""}},
      {"loss_output", {User, ""}},
      {"token", {Token, ""}},
      {"parameter", {Parameter, "parameter_name"}},
      {"buffer", {Buffer, "buffer_name"}},
      {"tensor_constant", {Constant, "tensor_constant_name"}},
      {"parameter_mutation", {Parameter, "parameter_name"}},
      {"buffer_mutation", {Buffer, "buffer_name"}},
      {"user_input_mutation", {User, "user_input_name"}}};
  const auto [kind, value] = chosen_member(spec);
  if (!roles.contains(kind))
    throw unsupported("an input or output of the kind " + excerpt(kind), "Export the model's forward pass alone.");
  const auto& [role, key] = roles.at(kind);
  return {role, key.empty() ? "" : value.at(key).get<std::string>()};
}

void require_known_schema(const Document& document) {
  const int64_t major = integer_of(document.at("schema_version").at("major"));
  if (major == known_major_schema) return;
  throw Error(ExitCode::BadModelFile,
              concat("has torch.export's schema ", major, ", and mpsrun reads schema ", known_major_schema),
              major > known_major_schema ? "Export it with PyTorch " TORCH_VERSION ", or update mpsrun."
                                         : "Export it again with PyTorch 2.9 or later.");
}

Program program_of(const Document& document) {
  require_known_schema(document);
  const Document& module = document.at("graph_module");
  Program program;
  program.graph = graph_of(module.at("graph"), program.module_types);
  for (const Document& spec : array_at(module.at("signature"), "input_specs"))
    program.input_roles.push_back(role_of(spec));
  for (const Document& spec : array_at(module.at("signature"), "output_specs"))
    program.output_roles.push_back(role_of(spec));
  if (program.input_roles.size() != program.graph.inputs.size() ||
      program.output_roles.size() != program.graph.outputs.size())
    throw damaged("its signature does not fit its graph");

  const Document& call = array_at(module, "module_call_graph").at(0).at("signature");
  const auto tree_at = [&](const char* key) {
    return tree_of(parse_document(call.at(key).get<std::string>()).at(1),
                   module.value("treespec_namedtuple_fields", Document::object()));
  };
  const Tree inputs = tree_at("in_spec");
  program.has_keywords = !inputs.children.at(1).children.empty();
  program.parameters = parameters_of(inputs, call.value("forward_arg_names", Document()));
  program.results = tree_at("out_spec");

  const auto bound = [](const Document& value) {
    return value.is_null() ? std::nullopt : std::optional(integer_of(value));
  };
  for (const auto& entry : document.at("range_constraints").items())
    program.ranges[entry.key()] = {bound(entry.value().at("min_val")), bound(entry.value().at("max_val"))};
  program.guards = document.value("guards_code", std::vector<std::string>());
  program.torch_version = document.value("torch_version", "");
  return program;
}

StoredTensors stored_tensors_of(const Document& document) {
  StoredTensors tensors;
  for (const auto& entry : document.at("config").items()) {
    const Document& payload = entry.value();
    if (payload.at("use_pickle").get<bool>() || layout_of(payload.at("tensor_meta").at("layout")) != at::kStrided) {
      throw unsupported(
          concat("pickled weights, such as ", excerpt(entry.key())),
          "They are tensor subclasses or custom objects. Export the model with plain tensors. For torchao's, run:\n"
          "import torch, torchao; torch.export.save(torch.export.load(path).run_decompositions({}), "
          "\"plain.pt2\")");
    }
    const Document& meta = payload.at("tensor_meta");
    StoredTensor& tensor = tensors[entry.key()];
    tensor = {payload.at("path_name"), meta_of(meta), {}, size_of(meta.at("storage_offset")).example};
    for (const Document& stride : array_at(meta, "strides")) tensor.strides.push_back(size_of(stride).example);
  }
  return tensors;
}

template <class Read>
auto read_document(std::string_view json, const Read& read) {
  try {
    return read(parse_document(json));
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw damaged(excerpt(first_line(error.what())));
  }
}

}  // namespace

std::vector<int64_t> TensorMeta::example_shape() const {
  std::vector<int64_t> shape(sizes.size());
  std::ranges::transform(sizes, shape.begin(), &Size::example);
  return shape;
}

Program parse_program(std::string_view json) { return read_document(json, program_of); }

StoredTensors parse_stored_tensors(std::string_view json) { return read_document(json, stored_tensors_of); }

Error damaged(const std::string& detail) {
  return {ExitCode::BadModelFile, "is damaged: " + detail, "Download or export it again."};
}

Error unsupported(const std::string& what, const std::string& remedy) {
  return {ExitCode::BadModelFile, concat("has ", what, ", which only Python can run"), remedy};
}

void visit_calls(const Subgraph& graph, const std::function<void(const Call&)>& visit) {
  for (const Call& call : graph.calls) {
    visit(call);
    for (const Argument& input : call.inputs) {
      if (input.graph) visit_calls(*input.graph, visit);
    }
  }
}

}  // namespace mpsrun::pt2
