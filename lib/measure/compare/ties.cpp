#include "measure/compare/ties.h"

#include <deque>

#include "ir/operator_kinds.h"
#include "measure/compare/compare.h"
#include "runtime/foreign_device.h"
#include "runtime/intercept.h"
#include "tensor/nested.h"

namespace mpsrun {
namespace {

bool is_nms(const Node& node) { return op_name(node) == "torchvision::nms"; }

// The scores at these indices, if they are distinct and in range.
std::optional<at::Tensor> scores_at(const Node& node, const Stack& arguments, at::Tensor indices) {
  at::Tensor scores = arguments[is_nms(node) ? 1 : 0].toTensor();
  const auto given_dim = named_argument(node, arguments, "dim");
  const int64_t dim = given_dim ? given_dim->toInt() : 0;
  if (!given_dim || scores.dim() == 0) {
    scores = scores.flatten();
    indices = indices.flatten();
  }
  if (indices.dim() < scores.dim()) indices = indices.unsqueeze(dim);
  const bool in_range = indices.ge(0).logical_and(indices.lt(scores.size(dim))).all().item<bool>();
  if (!in_range || std::get<0>(indices.sort(dim)).diff(1, dim).eq(0).any().item<bool>()) return std::nullopt;
  return scores.gather(dim, indices);
}

Stack on_cpu_copy(const Stack& values) {
  return map_tensors(values, [](const at::Tensor& tensor) { return tensor.detach().cpu().clone(); });
}

struct Choice {
  c10::Symbol kind;
  Stack arguments;
  Stack results;
};

// NMS also hangs on overlaps near its threshold. It is right if it was given nearly the same, and chose as the
// CPU does from that.
bool nms_is_right(const Choice& choice, const Stack& own_arguments, torch::jit::Operation& kernel,
                  const Precision& precision) {
  Stack replayed = choice.arguments;
  for (const size_t i : {0U, 1U}) {
    if (!agree(replayed[i].toTensor(), own_arguments[i].toTensor(), precision)) return false;
    replayed[i] = replayed[i].toTensor().to(own_arguments[i].toTensor().scalar_type());
  }
  kernel(replayed);
  return replayed.back().toTensor().equal(choice.results.back().toTensor());
}

}  // namespace

bool selects_by_score(const Node& node) {
  static const std::set<std::string> indices_only{"aten::argmax", "aten::argmin", "aten::argsort", "torchvision::nms"};
  static const std::set<std::string> with_values{"aten::max",  "aten::min",      "aten::topk",
                                                 "aten::sort", "aten::kthvalue", "aten::median"};
  return is_operator(node) &&
         (indices_only.contains(op_name(node)) || (with_values.contains(op_name(node)) && node.outputs().size() == 2));
}

bool is_tie(const Node& node, const Stack& arguments, const Stack& own, const Stack& chosen,
            const Precision& precision) {
  if (own.back().toTensor().sizes() != chosen.back().toTensor().sizes()) return false;
  auto ours = scores_at(node, arguments, own.back().toTensor());
  auto theirs = scores_at(node, arguments, chosen.back().toTensor());
  if (!ours || !theirs) return false;
  if (const auto sorted = named_argument(node, arguments, "sorted"); sorted && !sorted->toBool()) {
    const int64_t dim = named_argument(node, arguments, "dim").value_or(-1).toInt();
    ours = std::get<0>(ours->sort(dim));
    theirs = std::get<0>(theirs->sort(dim));
  }
  return agree(*theirs, *ours, precision);
}

std::optional<TieReplay> replay_ties(const Run& on_device, const Run& on_cpu, const Precision& precision,
                                     uint64_t seed) {
  if (std::ranges::none_of(all_nodes(*on_cpu.program.graph), [](const Node* node) { return selects_by_score(*node); }))
    return std::nullopt;

  std::deque<Choice> choices;
  run_intercepted(on_device.program, on_device.device, on_device.inputs, seed,
                  [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
                    const Stack arguments = is_nms(node) ? on_cpu_copy(stack) : Stack();
                    run_operator_on(on_device.device, node, stack, kernel);
                    if (selects_by_score(node)) choices.push_back({node.kind(), arguments, on_cpu_copy(stack)});
                  });

  TieReplay replay;
  replay.outputs =
      run_intercepted(on_cpu.program, on_cpu.device, on_cpu.inputs, seed,
                      [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
                        const Stack arguments = stack;
                        kernel(stack);
                        if (!selects_by_score(node) || choices.empty() || choices.front().kind != node.kind()) return;
                        const Choice choice = std::move(choices.front());
                        choices.pop_front();
                        const at::Tensor& indices = choice.results.back().toTensor();
                        if (indices.equal(stack.back().toTensor())) return;
                        if (!is_tie(node, arguments, stack, choice.results, precision) &&
                            !(is_nms(node) && nms_is_right(choice, arguments, kernel, precision)))
                          return;
                        stack.back() = indices;
                        if (const auto scores = stack.size() == 2 ? scores_at(node, arguments, indices) : std::nullopt)
                          stack.front() = scores->reshape(indices.sizes());
                        replay.ties.push_back(&node);
                      });
  if (replay.ties.empty()) return std::nullopt;
  return replay;
}

}  // namespace mpsrun
