#include "graph/runtime/paths.h"

#include "data/tensor/nested.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/own_nodes.h"

namespace mpsrun {
namespace {

thread_local Paths* recorded_paths = nullptr;

bool may_select_nothing(const Node& node) {
  static const OperatorNames selecting(
      "index masked_select nonzero nonzero_numpy argwhere repeat_interleave torchvision::nms");
  const bool is_nonzero = node.kind() == c10::aten::where && node.inputs().size() == 1;
  return is_nonzero || (is_operator(node) && selecting.has(node));
}

bool has_values(c10::ArrayRef<c10::IValue> results) {
  return std::ranges::all_of(tensors_in(results.vec()), [](const at::Tensor& tensor) { return tensor.numel() > 0; });
}

torch::jit::Operation make_marker(const Node* marker) {
  return [marker, count = marker->inputs().size()](Stack& stack) {
    if (recorded_paths != nullptr && has_values(torch::jit::last(stack, count))) recorded_paths->insert(marker);
    torch::jit::drop(stack, count);
  };
}

c10::Symbol marker_kind() {
  static const c10::Symbol kind = own_node_kind("mpsrun::note_path", make_marker);
  return kind;
}

bool has_paths(const Node* node) {
  return node->kind() == c10::prim::If || node->kind() == c10::prim::Loop || may_select_nothing(*node);
}

}  // namespace

PathRecorder::PathRecorder(Paths& paths) : outer_(std::exchange(recorded_paths, &paths)) {}

PathRecorder::~PathRecorder() { recorded_paths = outer_; }

void note_block(const Block& block) {
  if (recorded_paths != nullptr) recorded_paths->insert(&block);
}

void note_results(const Node& node, const Stack& results) {
  if (recorded_paths != nullptr && may_select_nothing(node) && has_values(results)) recorded_paths->insert(&node);
}

std::shared_ptr<Graph> noting_paths(const std::shared_ptr<Graph>& graph) {
  if (std::ranges::none_of(all_nodes(*graph), has_paths)) return graph;
  std::shared_ptr<Graph> marked = graph->copy();
  for (Node* node : all_nodes(*marked)) {
    if (!has_paths(node)) continue;
    if (node->blocks().empty()) marked->create(marker_kind(), node->outputs(), 0)->insertAfter(node);
    for (Block* block : node->blocks()) block->prependNode(marked->create(marker_kind(), 0));
  }
  return marked;
}

}  // namespace mpsrun
