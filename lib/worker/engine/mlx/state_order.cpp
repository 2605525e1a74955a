#include "engine/mlx/state_order.h"

#include "engine/mlx/node_roles.h"
#include "graph/plan/rewriting.h"

namespace mpsrun {
namespace {

bool may_reach_an_attribute(const Node& node) {
  const auto is_object = [](const Value* value) { return value->type()->kind() == c10::TypeKind::ClassType; };
  return !node.blocks().empty() || std::ranges::any_of(node.inputs(), is_object) ||
         std::ranges::any_of(node.outputs(), is_object);
}

bool can_access_pass(const Node& access, const Node& neighbour) {
  if (access.input(0)->node() == &neighbour) return false;
  return is_attribute_access(neighbour) ? neighbour.s(c10::attr::name) != access.s(c10::attr::name)
                                        : !may_reach_an_attribute(neighbour);
}

// What reads nothing that is written to cannot tell when a store happens.
bool can_store_pass(const Node& neighbour, const std::set<const Value*>& written) {
  const auto is_written = [&](const Value* value) { return written.contains(value); };
  return !may_reach_an_attribute(neighbour) && std::ranges::none_of(neighbour.inputs(), is_written);
}

// As the two nodes of `self.hidden[:] = hidden` are.
bool is_part_of_a_store(const Node& node, const std::set<const Value*>& written) {
  if (!is_operator(node) || node.outputs().size() != 1 || !written.contains(node.output())) return false;
  return only_stores(node) || is_view(node);
}

}  // namespace

void move_state_outwards(const std::shared_ptr<Graph>& graph) {
  const std::set<const Value*> written = written_in_call(graph);
  const std::vector<Node*> nodes = top_nodes(*graph);
  for (Node* node : nodes) {
    if (node->kind() != c10::prim::GetAttr) continue;
    Node* earliest = node;
    while (earliest->prev() != graph->param_node() && can_access_pass(*node, *earliest->prev()))
      earliest = earliest->prev();
    if (earliest != node) node->moveBefore(earliest);
  }
  for (size_t i = nodes.size(); i-- > 0;) {
    Node* node = nodes[i];
    const bool assigns = node->kind() == c10::prim::SetAttr;
    if (!assigns && !is_part_of_a_store(*node, written)) continue;
    const auto can_pass = [&](const Node& next) {
      return assigns ? can_access_pass(*node, next) : can_store_pass(next, written);
    };
    Node* latest = node;
    while (latest->next() != graph->return_node() && can_pass(*latest->next())) latest = latest->next();
    if (latest != node) node->moveAfter(latest);
  }
}

}  // namespace mpsrun
