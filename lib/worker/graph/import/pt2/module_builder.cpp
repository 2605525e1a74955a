#include "graph/import/pt2/module_builder.h"

#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/runtime/graph_executor.h>

#include <ranges>

#include "base/limits.h"
#include "base/text.h"
#include "base/wording.h"
#include "graph/import/pt2/input_checks.h"
#include "graph/import/pt2/nesting.h"
#include "graph/import/pt2/portable_operators.h"
#include "graph/import/pt2/scope.h"
#include "graph/ir/hidden_aliases.h"
#include "graph/ir/negative_zero.h"
#include "graph/ir/operator_kinds.h"

namespace mpsrun::pt2 {
namespace {

using torch::jit::Module;

std::pair<std::string, std::string> owner_and_name(const std::string& path) {
  const size_t dot = path.rfind('.');
  return {dot == std::string::npos ? "" : path.substr(0, dot), path.substr(dot + 1)};
}

bool is_identifier(const std::string& name) {
  const auto is_word_character = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  return !name.empty() && std::ranges::all_of(name, is_word_character) && !parse_integer(name.substr(0, 1));
}

// Whether it is a tensor that the graph has computed, or a view of one.
bool is_computed(const Value* value) {
  const Node& node = *value->node();
  const auto base = is_operator(node) ? aliased_input(node) : std::nullopt;
  return base ? is_computed(node.input(*base)) : makes_new_tensors(node);
}

// A parameter with a default may not stand before one without.
std::vector<c10::Argument> with_valid_defaults(std::vector<c10::Argument> parameters) {
  bool is_last = true;
  for (c10::Argument& parameter : std::views::reverse(parameters)) {
    is_last = is_last && parameter.default_value();
    if (!is_last) parameter = c10::Argument(parameter.name(), parameter.type());
  }
  return parameters;
}

class Builder {
 public:
  Builder(const Program& program, const Signature& signature, const Weights& weights, const BuildOptions& options)
      : program_(program), signature_(signature), weights_(weights), options_(options) {}

  Module run() {
    const Module root = module_at("");
    for (const auto& entry : program_.module_types) module_at(entry.first);
    module_values_[""] = graph_->addInput("self")->setType(root.type());
    const std::vector<Value*> inputs = insert_inputs();
    Importing importing{*graph_, options_.plain_move_to, options_.names_calls};
    Scope scope(importing, program_.graph);
    const std::vector<Value*> results = write_back(scope, scope.import(inputs));
    size_t next = 0;
    graph_->registerOutput(pack_output(*graph_, program_.results, [&] { return results.at(next++); }));
    if (next != results.size()) throw damaged("its results do not fit its graph's outputs");
    if (!options_.plain_move_to) use_portable_operators(graph_);
    add_forward(root);
    return root;
  }

 private:
  Module module_at(const std::string& path) {
    if (modules_.contains(path)) return modules_.at(path);
    require_within(Limit::Nesting, std::ranges::count(path, '.'));
    const auto type = program_.module_types.find(path);
    const bool has_type = type != program_.module_types.end() && is_identifier(type->second);
    Module module(c10::QualifiedName("__torch__." + (has_type ? type->second : "Module")), unit_, true);
    module.register_attribute("training", c10::BoolType::get(), false);
    const auto [owner, name] = owner_and_name(path);
    if (!path.empty()) module_at(owner).register_module(name, module);
    return modules_.emplace(path, module).first->second;
  }

  Value* insert_read(const std::string& path) {
    if (module_values_.contains(path)) return module_values_.at(path);
    const auto [owner, name] = owner_and_name(path);
    return module_values_[path] = graph_->insertGetAttr(insert_read(owner), name);
  }

  Value* insert_weight(const Role& role, const Argument& input) {
    if (!weights_.contains(role.path)) throw damaged(concat("the weight ", excerpt(role.path), " is missing"));
    // Python loads a constant onto the GPU that it was saved from, which moves it as a buffer is moved.
    const auto meta = program_.graph.tensors.find(input.name);
    const bool is_on_gpu =
        options_.plain_move_to && meta != program_.graph.tensors.end() && !meta->second.device.is_cpu();
    const bool is_parameter = role.kind == Role::Kind::Parameter;
    const auto [owner, name] = owner_and_name(role.path);
    module_at(owner).register_attribute(name, c10::TensorType::get(), weights_.at(role.path), is_parameter,
                                        !is_parameter && (role.kind == Role::Kind::Buffer || is_on_gpu));
    return insert_read(role.path);
  }

  std::vector<Value*> insert_inputs() {
    std::vector<Value*> leaves;
    for (size_t i = 0; i < signature_.parameters().size(); ++i)
      unpack_input(program_.parameters.children[i], graph_->addInput()->setType(signature_.parameters()[i].type()),
                   options_.checked_rules != nullptr, leaves);
    if (options_.checked_rules != nullptr) insert_input_checks(signature_, *options_.checked_rules, leaves);

    std::vector<Value*> inputs;
    auto next_leaf = leaves.begin();
    for (const Role& role : program_.input_roles) {
      if (role.kind == Role::Kind::User) {
        inputs.push_back(*next_leaf++);
      } else if (role.kind == Role::Kind::Token) {
        inputs.push_back(graph_->insertConstant(c10::IValue()));
      } else {
        inputs.push_back(insert_weight(role, program_.graph.inputs[inputs.size()]));
      }
    }
    return inputs;
  }

  // After run_decompositions(), a buffer's or an input's new value is an output. Returns the caller's outputs.
  std::vector<Value*> write_back(const Scope& scope, std::vector<Value*> outputs) {
    if (outputs.size() != program_.output_roles.size()) throw damaged("an output is a list");
    // All outputs are values from before any write, though one may be a buffer that is about to change.
    const bool writes = std::ranges::any_of(program_.output_roles, [](const Role& role) { return !role.path.empty(); });
    for (Value*& output : outputs) {
      if (writes && is_tensor(output) && !is_computed(output)) output = graph_->insert(c10::aten::clone, {output});
    }
    std::vector<Value*> results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Role& role = program_.output_roles[i];
      if (role.kind == Role::Kind::Token) continue;
      if (role.path.empty()) {
        results.push_back(outputs[i]);
        continue;
      }
      Value* target = role.kind == Role::Kind::User ? scope.value_of({.kind = Argument::Kind::Name, .name = role.path})
                                                    : module_values_.at(role.path);
      graph_->insert(c10::aten::copy_, {target, outputs[i]});
    }
    return results;
  }

  void add_forward(const Module& root) {
    std::vector<c10::Argument> arguments = with_valid_defaults(signature_.parameters());
    arguments.insert(arguments.begin(), c10::Argument("self", root.type()));
    for (size_t i = 1; i < arguments.size(); ++i) {
      if (is_identifier(arguments[i].name())) graph_->inputs()[i]->setDebugName(arguments[i].name());
    }
    torch::jit::Function* forward =
        unit_->create_function(root.type()->annotation_str() + '.' + options_.method, graph_);
    const c10::Argument result("", c10::unshapedType(graph_->outputs()[0]->type()));
    forward->setSchema(c10::FunctionSchema(options_.method, "", arguments, {result}));
    root.type()->addMethod(forward);
    if (find_hidden_write(*graph_) != nullptr || std::ranges::any_of(all_nodes(*graph_), holds_negative_zero)) {
      // The graph for inlining is made once, and optimizing it would lose the write, or the zero's sign.
      const torch::jit::GraphOptimizerEnabledGuard unoptimized(false);
      torch::jit::toGraphFunction(*forward).optimized_graph();
    }
  }

  const Program& program_;
  const Signature& signature_;
  const Weights& weights_;
  const BuildOptions& options_;
  std::shared_ptr<torch::jit::CompilationUnit> unit_ = std::make_shared<torch::jit::CompilationUnit>();
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  std::map<std::string, Module> modules_;
  std::map<std::string, Value*> module_values_;  // Submodules and weights, by path.
};

}  // namespace

Module build_module(const Program& program, const Signature& signature, const Weights& weights,
                    const BuildOptions& options) {
  return Builder(program, signature, weights, options).run();
}

}  // namespace mpsrun::pt2
