#include "commands/batch/text_padding.h"

#include "measure/compare/compare.h"
#include "tasks/arguments/task.h"

namespace mpsrun {
namespace {

// At most a fifth or so of a longer text's tokens are padding.
int64_t padded_length_of(int64_t length) {
  constexpr std::array<std::pair<int64_t, int64_t>, 3> steps_up_to{{{48, 8}, {128, 16}, {256, 32}}};
  const auto round_up_to = [&](int64_t step) { return (length + step - 1) / step * step; };
  for (const auto& [longest, step] : steps_up_to) {
    if (length <= longest) return round_up_to(step);
  }
  return round_up_to(128);
}

int64_t length_of(const Stack& values, const TextSlots& slots) { return values[slots.ids].toTensor().size(-1); }

// A file that `export` wrote before it stated this has only the checks at each padded length to vouch for it.
bool export_vouches_for_padding(LoadedModel& model, const TextOptions& flags) {
  const bool pads_as_exported =
      flags.tokenizer.empty() && flags.roles.empty() && flags.pad_side.empty() && !flags.pad_id;
  const Padding stated = task_of(model, std::nullopt).padding;
  return pads_as_exported && (stated == Padding::Harmless || (stated == Padding::Unstated && model.is_from_export()));
}

}  // namespace

bool TextPadding::learn_token_dimensions(const Leaves& plain, const Leaves& padded, int64_t length,
                                         int64_t padded_length) {
  if (plain.size() != padded.size()) return false;
  TokenDimensions found(plain.size());
  for (size_t i = 0; i < plain.size(); ++i) {
    if (!plain[i].value.isTensor() || !padded[i].value.isTensor()) continue;
    const at::IntArrayRef before = plain[i].value.toTensor().sizes();
    const at::IntArrayRef after = padded[i].value.toTensor().sizes();
    for (size_t dimension = 0; dimension < std::min(before.size(), after.size()); ++dimension) {
      if (before[dimension] == length && after[dimension] == padded_length)
        found[i].push_back(static_cast<int64_t>(dimension));
    }
  }
  if (token_dimensions_ && *token_dimensions_ != found) return false;
  token_dimensions_ = std::make_shared<TokenDimensions>(found);
  return true;
}

std::optional<TextPadding> TextPadding::try_out(LoadedModel& model, CpuReference& cpu, const InputContext& context,
                                                const BindText& bind) {
  constexpr std::array<int64_t, 2> added_tokens{3, 24};
  TextPadding padding(model, context.text);
  const auto run = [&](const Stack& values) {
    model.require_accepted(values);
    return cpu.run(values, 0).outputs;
  };
  try {
    for (const char* text : {"Yes.", "A cat sleeps, and nobody wakes it."}) {
      const Arguments plain = bind(text);
      const TextSlots slots = plain.prepared.text.value_or(TextSlots());
      if (!slots.mask) return std::nullopt;
      const int64_t length = length_of(plain.values, slots);
      const Leaves wanted = run(plain.values);
      for (const int64_t added : added_tokens) {
        const int64_t padded_length = std::min(length + added, context.text->most_tokens().value_or(INT64_MAX));
        if (padded_length == length) continue;
        const Leaves outputs = run(context.text->padded(plain.values, slots, padded_length));
        if (!padding.learn_token_dimensions(wanted, outputs, length, padded_length)) return std::nullopt;
        const Leaves trimmed = Padded{plain.values, length, padding.token_dimensions_, slots.pads_left}.trim(outputs);
        if (overall_status(
                compare_leaves(trimmed, wanted, {Precision::of(main_dtype(model.weights()).value_or(at::kFloat))})) ==
            Status::Mismatch)
          return std::nullopt;
      }
    }
  } catch (const std::exception&) {
    return std::nullopt;  // The items meet it too, and their lines say so.
  }
  return padding.token_dimensions_ ? std::optional(padding) : std::nullopt;
}

std::optional<TextPadding> TextPadding::choose(LoadedModel& model, CpuReference& cpu, const InputContext& context,
                                               const BatchOptions& batch, const BindText& bind, Findings& findings) {
  if (context.options.text.pad_side == "none") return std::nullopt;
  if (!batch.pads && !export_vouches_for_padding(model, context.options.text)) {
    if (batch.size > 1) {
      findings.push_back({.kind = FindingKind::NotPadded,
                          .message = "only texts of equal length are grouped, since padding may change their outputs",
                          .hint = "If the model ignores what its mask hides, --pad is faster."});
    }
    return std::nullopt;
  }
  std::optional<TextPadding> padding = try_out(model, cpu, context, bind);
  if (!padding && batch.pads) {
    findings.push_back({FindingKind::NotPadded, Severity::Warning,
                        "texts are not padded, since the model refuses padding or gives other outputs with it"});
  }
  return padding;
}

void TextPadding::pad(BoundItem& item) const {
  const std::optional<TextSlots>& slots = item.arguments.prepared.text;
  // Another input of the item's own may have a value for each token.
  if (!slots || !slots->mask || item.own.size() > slots->all.size()) return;
  Stack& values = item.arguments.values;
  const int64_t length = length_of(values, *slots);
  const int64_t wanted = std::min(padded_length_of(length), text_->most_tokens().value_or(INT64_MAX));
  if (wanted <= length) return;
  Stack padded = text_->padded(values, *slots, wanted);
  if (!model_->source().objection_to(padded))
    item.padded = Padded{std::exchange(values, std::move(padded)), length, token_dimensions_, slots->pads_left};
}

}  // namespace mpsrun
