#include "graph/ir/module_tree.h"

#include "base/text.h"

namespace mpsrun {
namespace {

constexpr std::string_view scope_prefix = "module:";

std::string scope_name(const Node& node) {
  // libtorch has no such accessor for a const node.
  const torch::jit::ScopePtr scope = const_cast<Node&>(node).scope();
  return scope && !scope->isBlank() ? scope->name().toUnqualString() : "";
}

}  // namespace

torch::jit::ScopePtr module_scope(const std::string& path) {
  return c10::make_intrusive<torch::jit::Scope>()->push(c10::Symbol::scope(concat(scope_prefix, path)));
}

bool has_module_scope(const Node& node) { return scope_name(node).starts_with(scope_prefix); }

std::vector<ModuleInfo> module_tree(const torch::jit::Module& root) {
  std::vector<ModuleInfo> tree;
  for (const auto& [path, module] : root.named_modules()) {
    std::map<const void*, int64_t> sizes;  // Tied weights count once.
    for (const at::Tensor& parameter : module.parameters()) sizes[parameter.unsafeGetTensorImpl()] = parameter.numel();
    ModuleInfo& info = tree.emplace_back(ModuleInfo{path, module.type()->annotation_str()});
    for (const auto& entry : sizes) info.parameters += entry.second;
  }
  return tree;
}

std::string module_path_of(const Node& node, const std::vector<ModuleInfo>& tree) {
  if (has_module_scope(node)) return scope_name(node).substr(scope_prefix.size());
  std::string path;
  const auto stack = node.callstack();
  if (!stack) return path;
  // A call records only the last part of its module's name, and containers such as ModuleList make no call.
  for (const auto& call : (*stack)->vec()) {
    const auto& callee = std::get<2>(call);
    if (!callee || !callee->class_type()) continue;
    const std::string prefix = path.empty() ? "" : path + '.';
    const auto fits = [&](const ModuleInfo& module) {
      return module.path.starts_with(prefix) && ('.' + module.path).ends_with('.' + callee->instance_name()) &&
             module.type == callee->class_type()->annotation_str();
    };
    const auto depth = [&](const ModuleInfo& module) {
      return fits(module) ? std::ranges::count(module.path, '.') : PTRDIFF_MAX;
    };
    const auto nearest = std::ranges::min_element(tree, {}, depth);
    if (fits(*nearest)) path = nearest->path;
  }
  return path;
}

}  // namespace mpsrun
