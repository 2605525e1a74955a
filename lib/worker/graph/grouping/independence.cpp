#include "graph/grouping/independence.h"

#include <torch/csrc/jit/ir/constants.h>

#include "base/text.h"
#include "data/tensor/leaves.h"
#include "device/transfer.h"
#include "graph/runtime/evaluate.h"

namespace mpsrun {
namespace {

// A value of the graph in the two runs.
struct Both {
  c10::IValue alone;
  c10::IValue grouped;
};

class TwoRuns {
 public:
  TwoRuns(Graph& graph, RowTracker& tracker) : graph_(graph), tracker_(tracker), dying_(last_reads(graph)) {}

  Both run(const Stack& alone, const Stack& grouped) {
    for (const Value* input : graph_.inputs()) values_[input] = {alone[input->offset()], grouped[input->offset()]};
    visit(*graph_.block());
    return values_.at(graph_.outputs()[0]);
  }

 private:
  std::vector<Both> read(at::ArrayRef<Value*> values) const {
    std::vector<Both> found;
    for (const Value* value : values) found.push_back(values_.at(value));
    return found;
  }

  void assign(at::ArrayRef<Value*> values, const std::vector<Both>& both) {
    for (size_t i = 0; i < values.size(); ++i) values_[values[i]] = both[i];
  }

  void visit(Block& block) {
    for (Node* node : block.nodes()) {
      if (node->kind() == c10::prim::Constant) {
        const c10::IValue constant = torch::jit::toIValue(node->output()).value_or(c10::IValue());
        values_[node->output()] = {constant, constant};
      } else if (node->kind() == c10::prim::If) {
        Block& taken = *node->blocks()[decided_alike(*node, node->input()).toBool() ? 0 : 1];
        visit(taken);
        assign(node->outputs(), read(taken.outputs()));
      } else if (node->kind() == c10::prim::Loop) {
        visit_loop(*node);
      } else {
        visit_operation(*node);
      }
      if (!dying_.contains(node)) continue;
      for (const Value* value : dying_.at(node)) values_.erase(value);
    }
  }

  c10::IValue decided_alike(const Node& node, const Value* condition) const {
    const Both& both = values_.at(condition);
    if (both.alone != both.grouped) throw Obstacle(&node, "takes another path for a group than for one item");
    return both.alone;
  }

  void visit_loop(Node& loop) {
    Block& body = *loop.blocks()[0];
    const int64_t most = decided_alike(loop, loop.input(0)).toInt();
    std::vector<Both> carried = read(loop.inputs().slice(2));
    bool goes_on = decided_alike(loop, loop.input(1)).toBool();
    for (int64_t i = 0; goes_on && i < most; ++i) {
      values_[body.inputs()[0]] = {i, i};
      assign(body.inputs().slice(1), carried);
      visit(body);
      goes_on = decided_alike(loop, body.outputs()[0]).toBool();
      carried = read(body.outputs().slice(1));
    }
    assign(loop.outputs(), carried);
  }

  void visit_operation(Node& node) {
    Stack alone;
    Stack grouped;
    for (const Both& input : read(node.inputs())) {
      alone.push_back(input.alone);
      grouped.push_back(input.grouped);
    }
    tracker_.run(node, alone, grouped);
    for (const Value* output : node.outputs()) values_[output] = {alone[output->offset()], grouped[output->offset()]};
  }

  Graph& graph_;
  RowTracker& tracker_;
  std::unordered_map<const Node*, std::vector<const Value*>> dying_;
  std::unordered_map<const Value*, Both> values_;
};

Leaves uncopied_leaves(const c10::IValue& result) {
  Leaves leaves;
  visit_leaves(result, "", [&](const std::string& name, const c10::IValue& leaf) { leaves.push_back({name, leaf}); });
  return leaves;
}

Sharing sharing_of(const Both& result, const Leaves& outputs_alone, const RowTracker& tracker) {
  const Leaves alone = uncopied_leaves(result.alone);
  const Leaves grouped = uncopied_leaves(result.grouped);
  const auto is_same_place = [](const Leaf& a, const Leaf& b) {
    return a.name == b.name && a.value.isTensor() == b.value.isTensor();
  };
  if (!std::ranges::equal(alone, grouped, is_same_place))
    throw Obstacle(nullptr, "a group has other outputs than an item");
  Sharing sharing;
  for (size_t i = 0; i < alone.size(); ++i) {
    Sharing::Output& output = sharing.outputs.emplace_back(Sharing::Output{outputs_alone[i], std::nullopt});
    if (!alone[i].value.isTensor()) continue;
    const TensorPair pair{alone[i].value.toTensor(), grouped[i].value.toTensor()};
    output.rows = tracker.rows_of(pair, nullptr);
    if (!output.rows) continue;
    output.has_new_dimension = has_new_dimension(pair);
    output.shared.value = c10::IValue();
  }
  return sharing;
}

}  // namespace

std::vector<Leaves> Sharing::split(const Leaves& grouped, int64_t count) const {
  std::vector<Leaves> shares(count);
  for (size_t leaf = 0; leaf < outputs.size(); ++leaf) {
    const auto& [shared, rows, is_new] = outputs[leaf];
    for (int64_t item = 0; item < count; ++item) {
      shares[item].push_back(shared);
      if (!rows) continue;
      const at::Tensor& whole = grouped.at(leaf).value.toTensor();
      const at::Tensor share =
          is_new ? whole[item]
                 : by_item(whole, *rows, count).select(rows->dim + 1, item).flatten(rows->dim, rows->dim + 1);
      shares[item].back().value = share;
    }
  }
  return shares;
}

Proof prove_independence(const Program& placed, const Device& device, const Effects& effects, const GroupCall& call) {
  if (effects.calls_autograd) throw Obstacle(nullptr, "the model calls autograd");
  Stack alone = copy_to(device, call.alone);
  Stack grouped = copy_to(device, call.grouped);
  RowTracker tracker(call.count);
  for (const size_t argument : call.own) {
    const std::vector<at::Tensor> own = tensors_in(alone[argument]);
    const std::vector<at::Tensor> joined = tensors_in(grouped[argument]);
    for (size_t i = 0; i < own.size(); ++i) tracker.add_input({own[i], joined.at(i)});
  }
  alone.insert(alone.begin(), saved_state_on(device, placed, effects));
  grouped.insert(grouped.begin(), saved_state_on(device, placed, effects));

  const c10::InferenceMode inference;
  const Both result = TwoRuns(*placed.graph, tracker).run(alone, grouped);
  Leaves outputs_alone = leaves_of(result.alone);
  return {sharing_of(result, outputs_alone, tracker), outputs_alone, leaves_of(result.grouped)};
}

}  // namespace mpsrun
