#include "tasks/arguments/token_uses.h"

#include <torch/csrc/jit/ir/constants.h>

#include <map>

#include "graph/ir/operator_kinds.h"

namespace mpsrun {
namespace {

// A value that was computed from the input, which is taken to be a mask.
struct MaskTrail {
  const Value* value = nullptr;
  bool is_inverted = false;
  bool is_unchanged = true;   // It has the input's own values and dtype.
  bool is_only_cast = false;  // It has the values of an input that may be floating.
  std::optional<c10::ScalarType> dtype{};
  bool is_reshaped = false;

  bool may_be_floating() const { return c10::isFloatingType(dtype.value_or(at::kFloat)); }
  bool has_own_values() const { return is_unchanged || is_only_cast; }
};

// Those that the values of another input than this one go into.
std::set<const Value*> computed_from_others(const Value* input, Graph& graph) {
  static const OperatorNames take_only_shape(
      "zeros_like ones_like full_like empty_like new_zeros new_ones new_full new_empty");
  std::set<const Value*> found(graph.inputs().begin() + 1, graph.inputs().end());
  found.erase(input);
  const auto is_found = [&](const Value* value) { return found.contains(value); };
  for (const Node* node : all_nodes(graph)) {
    if (reads_only_metadata(*node) || take_only_shape.has(*node)) continue;
    // Nothing is known of the results of blocks yet.
    if (node->blocks().empty() && std::ranges::none_of(node->inputs(), is_found)) continue;
    found.insert(node->outputs().begin(), node->outputs().end());
  }
  return found;
}

// Whether comparing a mask with this number swaps its 0 and 1. Nothing if it does not tell them apart.
std::optional<bool> comparison_inverts(const std::string& op, double number, size_t position) {
  if ((op == "eq" || op == "ne") && (number == 0 || number == 1)) return (op == "eq") == (number == 0);
  if (position != 0) return std::nullopt;
  if ((op == "gt" || op == "le") && number >= 0 && number < 1) return op == "le";
  if ((op == "ge" || op == "lt") && number > 0 && number <= 1) return op == "lt";
  return std::nullopt;
}

class MaskWalk {
 public:
  MaskWalk(const Value* input, Graph& graph, const torch::jit::Module& module)
      : module_(module), data_(computed_from_others(input, graph)) {}

  TokenUses run(const MaskTrail& start) {
    std::set<std::pair<const Value*, bool>> seen;
    for (pending_ = {start}; !pending_.empty();) {
      const MaskTrail trail = pending_.back();
      pending_.pop_back();
      if (!seen.emplace(trail.value, trail.is_inverted).second) continue;
      for (const torch::jit::Use& use : trail.value->uses()) {
        if (is_operator(*use.user)) {
          meet_operator(trail, *use.user, use.offset);
        } else {
          pass_plumbing(trail, use);
        }
      }
    }
    return uses_;
  }

 private:
  void go(MaskTrail trail, const Value* next) {
    trail.value = next;
    pending_.push_back(trail);
  }

  void go_changed(const MaskTrail& trail, const Node& node, bool inverts, std::optional<c10::ScalarType> dtype) {
    go({.is_inverted = trail.is_inverted != inverts,
        .is_unchanged = false,
        .dtype = dtype,
        .is_reshaped = trail.is_reshaped},
       node.output());
  }

  void go_cast(const MaskTrail& trail, const Node& node) {
    const auto code = number_at(named_input(node, "dtype"));
    MaskTrail cast{.is_inverted = trail.is_inverted, .is_unchanged = false, .is_reshaped = trail.is_reshaped};
    if (code) cast.dtype = static_cast<c10::ScalarType>(*code);
    cast.is_only_cast = trail.has_own_values() && trail.may_be_floating() && cast.may_be_floating();
    go(cast, node.output());
  }

  void pass_plumbing(const MaskTrail& trail, const torch::jit::Use& use) {
    const Node* node = owner_if_return(use.user);
    if (node == nullptr) return;
    if (node->kind() == c10::prim::unchecked_cast) go(trail, node->output());
    if (node->kind() == c10::prim::ListConstruct) {
      for (const torch::jit::Use& outer : node->output()->uses()) meet_in_list(trail, *outer.user, *node->output());
    }
    // The other branch may give it another dtype.
    if (node->kind() == c10::prim::If && node != use.user)
      go({.is_inverted = trail.is_inverted, .is_unchanged = false, .is_reshaped = trail.is_reshaped},
         node->output(use.offset));
  }

  // A plain number, or a tensor that was made of one.
  std::optional<double> number_at(const Value* value) const {
    static const OperatorNames hand_on("scalar_tensor tensor to clone detach NumToTensor Float Int");
    if (value == nullptr) return std::nullopt;
    if (hand_on.has(*value->node())) return number_at(value->node()->input(0));
    const c10::IValue known = static_value(value, module_).value_or(c10::IValue());
    if (known.isTensor() && known.toTensor().numel() == 1 && !known.toTensor().is_complex())
      return known.toTensor().item<double>();
    return known.isInt() || known.isDouble() || known.isBool() ? std::optional(known.toScalar().toDouble())
                                                               : std::nullopt;
  }

  // The product of queries and keys, scaled or not.
  bool is_scores(const Value* value) const {
    static const OperatorNames scalings("mul div");
    static const OperatorNames products("matmul bmm");
    const Node& node = *value->node();
    if (scalings.has(node)) return is_scores(node.input(0));
    return products.has(node) && data_.contains(node.input(0)) && data_.contains(node.input(1));
  }

  bool closes(const Value* filling) const { return number_at(filling).value_or(0) <= closing_score; }

  // Whether putting `filling` in the place of `kept` leaves a token out.
  bool hides(const Value* filling, const Value* kept) const {
    return closes(filling) || (number_at(filling) == 0 && data_.contains(kept));
  }

  void note_hidden_where(bool is_set, const MaskTrail& trail) {
    uses_.roles.insert(is_set != trail.is_inverted ? TextRole::PaddingMask : TextRole::Mask);
  }

  void note_likely_hidden_where(bool is_set, const MaskTrail& trail) {
    uses_.likely_roles.insert(is_set != trail.is_inverted ? TextRole::PaddingMask : TextRole::Mask);
  }

  void meet_in_list(const MaskTrail& trail, const Node& node, const Value& list) {
    const std::string op = OperatorNames::plain_name(node);
    if (op == "einsum" && data_.contains(&list)) note_likely_hidden_where(false, trail);
    // Integers would be indices.
    if (trail.dtype != at::kBool) return;
    if (op == "index" && data_.contains(node.input(0))) note_likely_hidden_where(false, trail);
    if (op == "index_put" && hides(node.input(2), node.input(0))) note_likely_hidden_where(true, trail);
  }

  // Whether only the tokens for which this argument is set go into the result.
  bool keeps_marked_tokens(const Node& node, size_t position) const {
    static const OperatorNames products("matmul bmm mm mv dot");
    static const OperatorNames searches("nonzero nonzero_numpy argwhere");
    if (products.has(node)) return position < 2 && data_.contains(node.input(1 - position));
    return searches.has(node) || (node.kind() == c10::aten::masked_select && position == 1);
  }

  void meet_operator(const MaskTrail& trail, const Node& node, size_t position) {
    static const OperatorNames move_elements(
        "contiguous clone detach alias cpu view reshape flatten squeeze unsqueeze slice select narrow transpose "
        "permute t expand expand_as repeat repeat_interleave index _unsafe_view numpy_T mT");
    static const OperatorNames casts("to type_as _to_copy");
    const std::string& argument = node.schema().arguments()[position].name();
    if (argument == "lengths" && trail.is_unchanged) uses_.roles.insert(TextRole::Lengths);
    if (keeps_marked_tokens(node, position)) note_likely_hidden_where(false, trail);
    if (node.outputs().size() != 1 || !is_tensor(node.output())) return;
    if (position == 0 && move_elements.has(node)) {
      MaskTrail moved = trail;
      moved.is_reshaped = true;
      go(moved, node.output());
    } else if (position == 0 && casts.has(node)) {
      go_cast(trail, node);
    } else if (is_embedding(node) && argument == "indices") {
      uses_.embeddings.push_back(&node);
      uses_.first_rows.insert(static_cast<int64_t>(number_at(named_input(node, "padding_idx")).value_or(-1)) + 1);
    } else if (argument == "mask" || argument == "condition" || argument == "attn_mask") {
      meet_selection(trail, node);
    } else if (position < 2) {
      meet_arithmetic(trail, node, position);
    }
  }

  void meet_selection(const MaskTrail& trail, const Node& node) {
    const std::string op = OperatorNames::plain_name(node);
    const bool is_attention = op == "scaled_dot_product_attention";
    if (op != "masked_fill" && op != "where" && !is_attention) return;
    if (is_attention || std::ranges::any_of(node.inputs(), [&](const Value* input) { return is_scores(input); }))
      uses_.may_be_square = uses_.may_be_square || !trail.is_reshaped;
    if (trail.dtype && c10::isFloatingType(*trail.dtype)) {
      if (is_attention && trail.has_own_values()) uses_.roles.insert(TextRole::AdditiveMask);
      return;
    }
    // A script's attention takes either kind of mask.
    if (is_attention && !trail.dtype && !trail.is_unchanged) return;
    uses_.needs_bool = uses_.needs_bool || trail.is_unchanged;
    if (is_attention) {
      note_hidden_where(false, trail);
    } else if (op == "masked_fill") {
      if (hides(node.input(2), node.input(0))) note_hidden_where(true, trail);
    } else if (node.inputs().size() == 3) {
      if (hides(node.input(1), node.input(2))) note_hidden_where(true, trail);
      if (hides(node.input(2), node.input(1))) note_hidden_where(false, trail);
    }
  }

  void meet_arithmetic(const MaskTrail& trail, const Node& node, size_t position) {
    const std::string op = OperatorNames::plain_name(node);
    if (op == "bitwise_not" || op == "logical_not") {
      uses_.needs_bool = uses_.needs_bool || (trail.is_unchanged && op == "bitwise_not");
      go_changed(trail, node, true, at::kBool);
    }
    // A script spells 1 - mask as -mask + 1.
    for (const torch::jit::Use& use : op == "neg" ? node.output()->uses() : torch::jit::use_list()) {
      if (use.user->kind() == c10::aten::add && number_at(use.user->input(1)) == 1) subtract_from_one(trail, *use.user);
    }
    if (node.inputs().size() >= 2) meet_second_operand(trail, node, position);
  }

  void meet_second_operand(const MaskTrail& trail, const Node& node, size_t position) {
    static const OperatorNames combine_masks("__and__ __or__ bitwise_and bitwise_or logical_and logical_or");
    const std::string op = OperatorNames::plain_name(node);
    const Value* other = node.input(1 - position);
    const std::optional<double> number = number_at(other);
    const bool adds = op == "add" || (op == "baddbmm" && position == 0);
    if (const auto inverts = number ? comparison_inverts(op, *number, position) : std::nullopt) {
      go_changed(trail, node, *inverts, at::kBool);
    } else if (combine_masks.has(node)) {
      go_changed(trail, node, false, at::kBool);
    } else if (op == (position == 0 ? "rsub" : "sub") && number == 1) {
      subtract_from_one(trail, node);
    } else if (op == "mul" && (closes(other) || data_.contains(other))) {
      note_hidden_where(closes(other), trail);
    } else if (adds && trail.has_own_values() && feeds_softmax(node)) {
      uses_.roles.insert(TextRole::AdditiveMask);
      uses_.may_be_square = uses_.may_be_square || (!trail.is_reshaped && is_scores(other));
    } else if (op == "mul" && number.value_or(0) >= -closing_score && is_subtracted(node)) {
      note_likely_hidden_where(true, trail);
    }
  }

  void subtract_from_one(const MaskTrail& trail, const Node& node) {
    uses_.needs_number = uses_.needs_number || trail.is_unchanged;
    go_changed(trail, node, true, trail.dtype);
  }

  static bool is_subtracted(const Node& node) {
    return std::ranges::any_of(node.output()->uses(), [](const torch::jit::Use& use) {
      return use.user->kind() == c10::aten::sub && use.offset == 1;
    });
  }

  // Further terms, such as a causal mask, may be added on the way.
  static bool feeds_softmax(const Node& node, int steps_left = 4) {
    static const OperatorNames softmaxes("softmax _softmax _safe_softmax");
    static const OperatorNames hand_on("add view reshape unsqueeze expand to");
    return std::ranges::any_of(node.output()->uses(), [&](const torch::jit::Use& use) {
      const Node& user = *use.user;
      if (!is_operator(user)) return false;
      if (softmaxes.has(user) || named_input(user, "attn_mask") == node.output()) return true;
      const bool goes_on = hand_on.has(user) || (user.kind() == c10::aten::baddbmm && use.offset == 0);
      return goes_on && steps_left > 0 && feeds_softmax(user, steps_left - 1);
    });
  }

  const torch::jit::Module& module_;
  std::set<const Value*> data_;
  std::vector<MaskTrail> pending_;
  TokenUses uses_;
};

// Tells which values have the dimensions of the ids as their first ones, in the same order.
class TokenLayout {
 public:
  TokenLayout(const Value* ids, const torch::jit::Module& module) : module_(module), known_{{ids, true}} {}

  bool is_kept_in(const Value* value) {
    if (!known_.contains(value)) known_.emplace(value, is_handed_to(value));
    return known_.at(value);
  }

 private:
  bool is_handed_to(const Value* value) {
    static const OperatorNames keep_layout(
        "linear mpsrun::packed_linear layer_norm dropout to contiguous clone detach unchecked_cast");
    const Node& node = *value->node();
    if (is_embedding(node)) return is_kept_in(node.input(1));
    if (keep_layout.has(node)) return is_kept_in(node.input(0));
    if (node.kind() == c10::prim::If) {
      const c10::IValue condition = static_value(node.input(0), module_).value_or(c10::IValue());
      if (condition.isBool()) return is_kept_in(node.blocks()[condition.toBool() ? 0 : 1]->outputs()[value->offset()]);
      return std::ranges::all_of(node.blocks(), [&](const torch::jit::Block* block) {
        const Value* result = block->outputs()[value->offset()];
        // A scripted layer has a branch for an input without a batch.
        return is_kept_in(result->node()->kind() == c10::aten::unsqueeze ? result->node()->input(0) : result);
      });
    }
    return is_operator(node) && is_pointwise(node) &&
           std::ranges::any_of(node.inputs(), [&](const Value* input) { return is_kept_in(input); });
  }

  const torch::jit::Module& module_;
  std::map<const Value*, bool> known_;
};

// What nn.MultiheadAttention projects, if this node ends its split into heads. That is always sequence-first.
const Value* input_of_attention(const Node& last) {
  static const OperatorNames copies("contiguous clone");
  const Value* value = last.outputs().size() == 1 ? last.output() : nullptr;
  if (value == nullptr) return nullptr;
  for (const char* op : {"transpose", "reshape", "select", "squeeze", "transpose", "unsqueeze", "unflatten"}) {
    while (copies.has(*value->node())) value = value->node()->input(0);
    const Node& node = *value->node();
    if ((node.kind() == c10::aten::view ? "reshape" : OperatorNames::plain_name(node)) != op) return nullptr;
    if (node.kind() == c10::aten::transpose && torch::jit::constant_as<int64_t>(node.input(1)) != 0) return nullptr;
    value = node.input(0);
  }
  return value;
}

}  // namespace

TokenUses token_uses_of(const Value* input, std::optional<c10::ScalarType> dtype, Graph& graph,
                        const torch::jit::Module& module) {
  return MaskWalk(input, graph, module).run({.value = input, .dtype = dtype});
}

bool reads_from_end(Graph& graph, int64_t length) {
  static const OperatorNames end_matters("flip gru lstm rnn_tanh rnn_relu gru_cell lstm_cell");
  return std::ranges::any_of(all_nodes(graph), [&](const Node* node) {
    const bool picks = node->kind() == c10::aten::select || node->kind() == c10::aten::slice;
    if (!picks || !is_tensor(node->input(0))) return end_matters.has(*node);
    const c10::IValue start = torch::jit::toIValue(node->input(2)).value_or(c10::IValue());
    return start.isInt() && (start.toInt() < 0 || start.toInt() == length - 1);
  });
}

bool is_read_sequence_first(size_t parameter, Graph& graph, const torch::jit::Module& module) {
  const Value* ids = graph.inputs()[parameter + 1];
  static const OperatorNames read_sequences("gru lstm rnn_tanh rnn_relu _pack_padded_sequence");
  TokenLayout layout(ids, module);
  return std::ranges::any_of(all_nodes(graph), [&](const Node* node) {
    if (const Value* attended = input_of_attention(*node)) return layout.is_kept_in(attended);
    const Value* setting = read_sequences.has(*node) ? named_input(*node, "batch_first") : nullptr;
    if (setting == nullptr) return false;
    const c10::IValue is_batch_first = static_value(setting, module).value_or(c10::IValue());
    return is_batch_first.isBool() && !is_batch_first.toBool() && layout.is_kept_in(node->input(0));
  });
}

}  // namespace mpsrun
