#include "measure/compare/ties.h"

#include <regex>

#include "data/tensor/nested.h"
#include "graph/ir/operator_kinds.h"
#include "graph/ir/source_lines.h"
#include "graph/runtime/foreign_device.h"
#include "graph/runtime/intercept.h"
#include "measure/compare/compare.h"
#include "measure/compare/recorded_calls.h"

namespace mpsrun {
namespace {

bool is_nms(const Node& node) { return op_name(node) == "torchvision::nms"; }

// The dimensions that a max pool's indices count through. Nothing for any other operator.
std::optional<int64_t> pooled_dimensions(const Node& node) {
  static const std::regex pool(R"(aten::(?:adaptive_)?max_pool([123])d(?:_with_indices)?)");
  const std::string op = op_name(node);
  std::smatch found;
  if (node.outputs().size() != 2 || !node.output(1)->hasUses() || !std::regex_match(op, found, pool))
    return std::nullopt;
  return std::stoll(found[1]);
}

bool are_in_range(const at::Tensor& indices, int64_t size) {
  return indices.ge(0).logical_and(indices.lt(size)).all().item<bool>();
}

// The scores at these indices, if they are in range and, unless windows overlap, distinct.
std::optional<at::Tensor> scores_at(const Node& node, const Stack& arguments, at::Tensor indices) {
  at::Tensor scores = arguments[is_nms(node) ? 1 : 0].toTensor();
  if (const auto pooled = pooled_dimensions(node)) {
    scores = scores.flatten(-*pooled);
    if (!are_in_range(indices, scores.size(-1))) return std::nullopt;
    return scores.gather(-1, indices.flatten(-*pooled));
  }
  const auto given_dim = named_argument(node, arguments, "dim");
  const int64_t dim = given_dim ? given_dim->toInt() : 0;
  if (!given_dim || scores.dim() == 0) {
    scores = scores.flatten();
    indices = indices.flatten();
  }
  if (indices.dim() < scores.dim()) indices = indices.unsqueeze(dim);
  if (!are_in_range(indices, scores.size(dim)) || std::get<0>(indices.sort(dim)).diff(1, dim).eq(0).any().item<bool>())
    return std::nullopt;
  return scores.gather(dim, indices);
}

Stack on_cpu_copy(const Stack& values) {
  return map_tensors(values, [](const at::Tensor& tensor) { return tensor.detach().cpu().clone(); });
}

struct Choice {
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

// Scores that are only close are no excuse for a kernel that was given exactly these.
bool is_right_for_its_operands(const Node& node, const Choice& choice, torch::jit::Operation& kernel) {
  Stack right = choice.arguments;
  kernel(right);
  return is_tie(node, choice.arguments, right, choice.results, std::nullopt);
}

Interceptor taking_ties(const RecordedCalls<Choice>& recorded, const Precision& precision,
                        const std::shared_ptr<std::vector<const Node*>>& ties, const Interceptor& inner) {
  const auto choices = std::make_shared<RecordedCalls<Choice>>(recorded);
  return [=](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const Stack arguments = stack;
    inner(node, stack, kernel);
    const Choice* recorded_choice = selects_by_score(node) ? choices->next(node) : nullptr;
    if (recorded_choice == nullptr) return;
    const Choice& choice = *recorded_choice;
    const at::Tensor& indices = choice.results.back().toTensor();
    if (indices.equal(stack.back().toTensor())) return;
    const bool scores_tie = is_tie(node, arguments, stack, choice.results, precision);
    const bool is_excused = is_nms(node) ? scores_tie || nms_is_right(choice, arguments, kernel, precision)
                                         : scores_tie && is_right_for_its_operands(node, choice, kernel);
    if (!is_excused) return;
    stack.back() = indices.clone();
    if (const auto scores = stack.size() == 2 ? scores_at(node, arguments, indices) : std::nullopt)
      stack.front() = scores->reshape(indices.sizes());
    ties->push_back(&node);
  };
}

}  // namespace

bool selects_by_score(const Node& node) {
  static const std::set<std::string> indices_only{"aten::argmax", "aten::argmin", "aten::argsort", "torchvision::nms"};
  static const std::set<std::string> with_values{"aten::max",  "aten::min",      "aten::topk",
                                                 "aten::sort", "aten::kthvalue", "aten::median"};
  return is_operator(node) && (indices_only.contains(op_name(node)) || pooled_dimensions(node) ||
                               (with_values.contains(op_name(node)) && node.outputs().size() == 2));
}

bool is_tie(const Node& node, const Stack& arguments, const Stack& own, const Stack& chosen,
            const std::optional<Precision>& precision) {
  if (own.back().toTensor().sizes() != chosen.back().toTensor().sizes()) return false;
  auto ours = scores_at(node, arguments, own.back().toTensor());
  auto theirs = scores_at(node, arguments, chosen.back().toTensor());
  if (!ours || !theirs) return false;
  if (const auto sorted = named_argument(node, arguments, "sorted"); sorted && !sorted->toBool()) {
    const int64_t dim = named_argument(node, arguments, "dim").value_or(-1).toInt();
    ours = std::get<0>(ours->sort(dim));
    theirs = std::get<0>(theirs->sort(dim));
  }
  if (precision) return agree(*theirs, *ours, *precision);
  return theirs->eq(*ours).logical_or(theirs->isnan().logical_and(ours->isnan())).all().item<bool>();
}

bool may_have_ties(const Program& program) {
  return std::ranges::any_of(all_nodes(*program.graph), [](const Node* node) { return selects_by_score(*node); });
}

Finding tie_finding(const Node& node) {
  return {FindingKind::Tie, Severity::Warning,
          op_name(node) + " chose other indices than the CPU, among scores that tie within tolerance", where_of(node),
          op_name(node)};
}

std::optional<TieReplay> replay_ties(const Rerun& on_device, const Rerun& on_cpu, const Precision& precision) {
  if (!may_have_ties(on_cpu.program)) return std::nullopt;

  RecordedCalls<Choice> choices;
  on_device.run([&](const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    const Stack arguments = selects_by_score(node) ? on_cpu_copy(stack) : Stack();
    run_operator_on(*on_device.device, node, stack, kernel);
    if (selects_by_score(node)) choices.add(node, {arguments, on_cpu_copy(stack)});
  });

  const auto ties = std::make_shared<std::vector<const Node*>>();
  Rerun replay = on_cpu.with([=](const Interceptor& inner) { return taking_ties(choices, precision, ties, inner); });
  Leaves outputs = replay.run();
  if (ties->empty()) return std::nullopt;
  return TieReplay{std::move(outputs), *ties, std::move(replay)};
}

}  // namespace mpsrun
