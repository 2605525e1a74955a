#include "data/inputs/text_input.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <set>

#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/schema.h"

namespace mpsrun {

TextBinder::TextBinder(std::function<Tokenizer()> load, const c10::FunctionSchema& schema, TensorHints hints,
                       TokenRules rules, TextOptions options, TextFraming framing)
    : load_(std::move(load)),
      parameters_(parameters_of(schema)),
      signature_(signature_of(schema)),
      hints_(std::move(hints)),
      rules_(rules),
      options_(std::move(options)),
      framing_(std::move(framing)) {}

const Tokenizer& TextBinder::tokenizer() const {
  std::call_once(loading_, [&] {
    try {
      if (load_) tokenizer_ = load_();
    } catch (const Error& error) {
      failure_ = error;
    }
  });
  if (tokenizer_) return *tokenizer_;
  throw failure_.value_or(Error(ExitCode::BadInput, "text needs a tokenizer, and the model carries none",
                                "Give its tokenizer.json with --tokenizer, or make the file with mpsrun export."));
}

std::optional<int64_t> TextBinder::most_tokens() const {
  const std::optional<int64_t> asked = options_.max_tokens ? options_.max_tokens : tokenizer().most_tokens();
  if (asked && rules_.most) return std::min(*asked, *rules_.most);
  return asked ? asked : rules_.most;
}

TensorHint TextBinder::hint_of(size_t parameter) const {
  const auto found = hints_.find(parameters_[parameter].name());
  return found == hints_.end() ? TensorHint() : found->second;
}

TextSlots TextBinder::slots_among(const std::vector<size_t>& open) const {
  auto ids = std::ranges::find_if(open, [&](size_t i) { return hint_of(i).role == TextRole::Ids; });
  if (ids == open.end()) ids = std::ranges::find_if(open, [&](size_t i) { return !hint_of(i).role; });
  if (ids == open.end())
    throw Error(ExitCode::BadInput, "no tensor parameter is left for the text", "The method is " + signature_);
  TextSlots slots{.ids = *ids, .all = {*ids}};
  for (const size_t i : open) {
    const c10::Argument& parameter = parameters_[i];
    const std::optional<TextRole> role = hint_of(i).role;
    const bool may_be_left_out = parameter.default_value() || parameter.type()->kind() != c10::TypeKind::TensorType;
    if (i == slots.ids || (!role && may_be_left_out)) continue;
    if (!role)
      throw Error(ExitCode::BadInput, concat("mpsrun cannot tell what input ", parameter.name(), " gets of a text"),
                  role_hint(parameter.name()));
    if (is_mask(*role) && !slots.mask) slots.mask = i;
    if (role == TextRole::Types && !slots.type_ids) slots.type_ids = i;
    slots.all.push_back(i);
  }
  return slots;
}

// As sentence-transformers counts it: with the special tokens, but for one at its end.
int64_t TextBinder::prompt_length() const {
  if (framing_.prompt.empty()) return 0;
  const TokenIds ids = tokenizer().encode(parts_of({framing_.prompt}), most_tokens()).ids;
  return std::ssize(ids) - (!ids.empty() && tokenizer().is_special(ids.back()) ? 1 : 0);
}

at::Tensor TextBinder::input_for(size_t parameter, const TextSlots& slots, const Tokens& tokens) const {
  const TensorHint hint = hint_of(parameter);
  const int64_t count = std::ssize(tokens.ids);
  const auto as_row = [&](const at::Tensor& values) {
    const at::Tensor row = values.to(hint.dtype.value_or(hint.role_dtype));
    return hint.traced_shape.size() == 1 ? row : row.unsqueeze(0);
  };
  if (parameter == slots.ids) return as_row(at::tensor(tokens.ids, at::kLong));
  if (hint.role == TextRole::Types) return as_row(at::tensor(tokens.type_ids, at::kLong));
  if (hint.role == TextRole::Positions) return as_row(at::arange(count).add(hint.first_position));
  if (hint.role == TextRole::PromptLength) return at::full({1}, prompt_length(), hint.role_dtype);
  if (hint.role != TextRole::Lengths) return as_row(at::full({count}, hint.role == TextRole::Mask ? 1 : 0, at::kLong));
  // A model that was traced with it has said how many dimensions it has.
  const std::vector<int64_t> shape(hint.dtype ? hint.traced_shape.size() : 1, 1);
  return at::full(shape, count, hint.role_dtype);
}

bool TextBinder::has_lengths(const TextSlots& slots) const {
  return std::ranges::any_of(slots.all, [&](size_t i) { return hint_of(i).role == TextRole::Lengths; });
}

// Nothing if no source says, or if two disagree.
std::optional<bool> TextBinder::pads_left(const TextSlots& slots) const {
  if (!options_.pad_side.empty()) return options_.pad_side == "left";
  const TokenPadding& padding = tokenizer().padding();
  // A length says that the tokens come first.
  const std::optional<bool> by_lengths = has_lengths(slots) ? std::optional(false) : std::nullopt;
  std::set<bool> said;
  for (const std::optional<bool>& is_left : {padding.is_left, rules_.sample.is_left, by_lengths}) {
    if (is_left) said.insert(*is_left);
  }
  if (said.empty() && padding.starts_with_class_token && !rules_.reads_from_end) return false;
  return said.size() == 1 ? std::optional(*said.begin()) : std::nullopt;
}

int64_t TextBinder::pad_id() const {
  if (options_.pad_id) return *options_.pad_id;
  const std::optional<int64_t> id = tokenizer().padding().id;
  if (id && rules_.sample.id.value_or(*id) == *id) return *id;
  throw Error(
      ExitCode::BadInput,
      id ? concat("the tokenizer pads with the id ", *id, ", and the file's sample with ", rules_.sample.id.value_or(0))
         : "the text must be padded, and the tokenizer names no token for that",
      "--pad-id N gives the id of padding.");
}

// Where no mask hides the padding, it changes the answer, and transformers does not pad as `tokenizers` does.
int64_t TextBinder::required_length(const TextSlots& slots, int64_t count) const {
  if (options_.pad_side == "none") return count;
  if (slots.mask || has_lengths(slots)) return std::max(count, rules_.least);
  const TokenPadding& padding = tokenizer().padding();
  const int64_t stated =
      rules_.is_from_export ? count : std::min(padding.length_for(count), rules_.most.value_or(INT64_MAX));
  if (!options_.pad_side.empty()) return std::max(stated, rules_.least);
  const std::vector<int64_t> example = hint_of(slots.ids).traced_shape;
  const bool example_agrees = padding.fixed_length && !example.empty() && example.back() == stated;
  if (stated == count || example_agrees || rules_.least == rules_.most) return stated;
  throw Error(ExitCode::BadInput,
              concat("the tokenizer pads this text to ", stated, " tokens, and the model has no mask to hide that"),
              concat("--pad-side ", padding.is_left.value_or(false) ? "left" : "right",
                     " pads it, as tokenizers does. --pad-side none does not, as transformers."));
}

// For a length that the model requires, so that no check could compare it with the text alone.
at::Tensor TextBinder::padded_positions(const at::Tensor& input, size_t parameter, const TextSlots& slots,
                                        int64_t length) const {
  const int64_t first = hint_of(parameter).first_position;
  const int64_t added = length - input.size(-1);
  const SamplePadding& sample = rules_.sample;
  if (sample.position)
    return at::constant_pad_nd(input, {slots.pads_left ? added : 0, slots.pads_left ? 0 : added}, *sample.position);
  const std::string& name = parameters_[parameter].name();
  const bool is_stated =
      std::ranges::any_of(options_.roles, [&](const std::string& flag) { return flag.starts_with(name + '='); });
  // An embedding with a row for padding has said what that gets.
  const bool tokens_keep_theirs = first > 0 || (slots.pads_left && is_stated);
  if (!sample.positions_count_padding && tokens_keep_theirs) return padded_input(input, parameter, slots, length);
  if (!sample.positions_count_padding && slots.pads_left)
    throw Error(ExitCode::BadInput, concat("mpsrun cannot tell whether ", name, " counts the padding on the left"),
                concat("--text-input ", name, "=positions counts from the first token, and -i ", name,
                       "=FILE gives the positions."));
  const at::Tensor counted = at::arange(first, first + length, input.options());
  return input.dim() == 1 ? counted : counted.unsqueeze(0);
}

at::Tensor TextBinder::padded_input(const at::Tensor& input, size_t parameter, const TextSlots& slots,
                                    int64_t length) const {
  const TensorHint hint = hint_of(parameter);
  const auto filled_with = [&](const c10::Scalar& filler) {
    const int64_t added = length - input.size(-1);
    return at::constant_pad_nd(input, {slots.pads_left ? added : 0, slots.pads_left ? 0 : added}, filler);
  };
  switch (parameter == slots.ids ? TextRole::Ids : hint.role.value_or(TextRole::Ids)) {
    case TextRole::Ids:
      if (hint.embedding_rows && pad_id() >= *hint.embedding_rows)
        throw Error(ExitCode::BadInput,
                    concat("the id of padding is ", pad_id(), ", and the model knows ",
                           count_of(*hint.embedding_rows, "token")),
                    "--pad-id N gives another.");
      return filled_with(pad_id());
    case TextRole::Mask: return filled_with(0);
    case TextRole::PaddingMask: return filled_with(1);
    case TextRole::AdditiveMask: return filled_with(-HUGE_VAL);
    case TextRole::Types: return filled_with(tokenizer().padding().type_id);
    // The tokens keep their positions, on either side.
    case TextRole::Positions: return filled_with(std::max<int64_t>(hint.first_position - 1, 0));
    case TextRole::Lengths:
    case TextRole::PromptLength: break;
  }
  return input;
}

Tokens TextBinder::tokens_of(const std::vector<TextParts>& texts, PairCut cut) const {
  return tokenizer().encode(framing_.apply(texts), most_tokens(), cut);
}

TextSlots TextBinder::slots_left_by(const Given& shared, const Given& given) const {
  std::vector<size_t> open;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (!given[i] && !shared[i] && c10::TensorType::get()->isSubtypeOf(*parameters_[i].type())) open.push_back(i);
  }
  TextSlots slots = slots_among(open);
  slots.pads_left = pads_left(slots).value_or(false);
  return slots;
}

TextCall TextBinder::call_of(const Tokens& tokens, const TextSlots& slots) const {
  if (tokens.ids.empty()) throw Error(ExitCode::BadInput, "its text has no tokens");
  const int64_t largest_id = std::ranges::max(tokens.ids);
  if (const auto rows = hint_of(slots.ids).embedding_rows; rows && largest_id >= *rows)
    throw Error(ExitCode::BadInput,
                concat("the tokenizer gives the id ", largest_id, ", and the model knows ", count_of(*rows, "token")),
                "Use the model's own tokenizer.");

  const int64_t count = std::ssize(tokens.ids);
  const int64_t length = required_length(slots, count);
  const bool pads = length > count;
  if (pads && !pads_left(slots))
    throw Error(ExitCode::BadInput,
                concat("the text must be padded to ", length, " tokens, and mpsrun cannot tell on which side"),
                "--pad-side left or --pad-side right says so.");
  TextCall call{Given(parameters_.size()), std::max(length, count), pads && slots.pads_left ? length - count : 0};
  for (const size_t i : slots.all) {
    at::Tensor input = input_for(i, slots, tokens);
    const bool is_positions = hint_of(i).role == TextRole::Positions;
    if (pads) input = is_positions ? padded_positions(input, i, slots, length) : padded_input(input, i, slots, length);
    call.inputs[i] = input;
  }
  return call;
}

Findings TextBinder::cut_of(const Tokens& tokens) const {
  const int64_t count = std::ssize(tokens.ids);
  if (tokens.uncut_length <= tokens.ids.size()) return {};
  return {{.kind = FindingKind::TextCut,
           .severity = Severity::Warning,
           .message = concat("the text was cut from ", tokens.has_more ? "at least " : "", tokens.uncut_length,
                             " tokens to ", count),
           .hint = count == rules_.most ? "The model takes no more." : "--max-tokens sets where."}};
}

void TextBinder::note_first(const TextCall& call, const TextSlots& slots, const std::string& detail,
                            const Findings& findings, Given& given, ValueReader& reader) const {
  for (const size_t i : slots.all) given[i] = call.inputs[i];
  reader.note_text(slots, texts_of(slots.all, [&](size_t i) { return parameters_[i].name(); }), detail, findings);
}

void TextBinder::bind(const std::vector<TextParts>& texts, const Given& shared, Given& given,
                      ValueReader& reader) const {
  const Tokens tokens = tokens_of(texts);
  const TextSlots slots = slots_left_by(shared, given);
  note_first(call_of(tokens, slots), slots, count_of(tokens.ids.size(), "token"), cut_of(tokens), given, reader);
  reader.prepared().is_pair = texts.size() == 2;
}

void TextBinder::bind_calls(const std::vector<Tokens>& calls, std::optional<TextWindows> windows, const Given& shared,
                            Given& given, ValueReader& reader) const {
  const TextSlots slots = slots_left_by(shared, given);
  const auto bound = std::make_shared<TextCalls>(TextCalls{{}, std::move(windows)});
  Findings cut;
  for (const Tokens& tokens : calls) {
    bound->all.push_back(call_of(tokens, slots));
    if (cut.empty()) cut = cut_of(tokens);
  }
  std::string detail = count_of(calls.front().ids.size(), "token");
  if (calls.size() > 1) detail += concat(", for the first of ", calls.size(), bound->windows ? " windows" : " classes");
  note_first(bound->all.front(), slots, detail, cut, given, reader);
  reader.prepared().calls = bound;
}

Stack TextBinder::call_for(const TokenIds& ids) const {
  Stack values;
  std::vector<size_t> open;
  for (const c10::Argument& parameter : parameters_) {
    if (c10::TensorType::get()->isSubtypeOf(*parameter.type())) open.push_back(values.size());
    values.push_back(parameter.default_value().value_or(c10::IValue()));
  }
  const TextSlots slots = slots_among(open);
  for (const size_t i : slots.all) values[i] = input_for(i, slots, {ids, TokenIds(ids.size())});
  return values;
}

Stack TextBinder::padded(Stack values, const TextSlots& slots, int64_t length) const {
  for (const size_t i : slots.all) values[i] = padded_input(values[i].toTensor(), i, slots, length);
  return values;
}

}  // namespace mpsrun
