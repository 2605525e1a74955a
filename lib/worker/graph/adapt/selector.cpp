#include "graph/adapt/selector.h"

#include "base/text.h"
#include "graph/adapt/placement/left_behind.h"
#include "graph/ir/program.h"
#include "graph/ir/source_lines.h"

namespace mpsrun {
namespace {

bool has_name(const Node& node, const std::string& name) {
  const std::string own = op_name(node);
  // Tracing records every convolution under one name.
  return own == name || own == name + '_' || (node.kind() == c10::aten::_convolution && name.starts_with("aten::conv"));
}

}  // namespace

std::string selector_for(const Node& node) {
  const std::string where = where_of(node);
  return where.empty() ? op_name(node) : concat(op_name(node), '@', where);
}

std::vector<const Node*> select_operators(Graph& graph, const std::vector<std::string>& selectors,
                                          const std::string& flag, Findings& findings) {
  std::vector<const Node*> selected;
  for (const std::string& selector : selectors) {
    const size_t at = selector.find('@');
    std::string name(trim(selector.substr(0, at)));
    if (!contains(name, "::")) name.insert(0, "aten::");
    name = name.substr(0, name.find('.'));  // An overload's name, as libtorch's errors give it.
    const size_t before = selected.size();
    std::ranges::copy_if(all_nodes(graph), std::back_inserter(selected), [&](const Node* node) {
      return is_operator(*node) && has_name(*node, name) &&
             (at == std::string::npos || where_of(*node) == selector.substr(at + 1));
    });
    if (selected.size() == before) {
      add_once(findings, {FindingKind::UnusedFlag, Severity::Warning,
                          concat(flag, ' ', selector, " matches no operator that the model runs")});
    }
  }
  if (selected.empty()) return selected;
  const std::set<const Value*> written = written_values(graph.shared_from_this());
  std::erase_if(selected, [&](const Node* node) { return is_view(*node) && written.contains(node->input(0)); });
  return selected;
}

}  // namespace mpsrun
