#include "inputs/text_input.h"

#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/tensor.h>

#include "base/text.h"
#include "base/wording.h"
#include "tensor/schema.h"

namespace mpsrun {
namespace {

bool is_named_like_type_ids(const std::string& name) { return contains(name, "type") || contains(name, "segment"); }

}  // namespace

TextBinder::TextBinder(std::function<Tokenizer()> load, const c10::FunctionSchema& schema, TensorHints hints,
                       TokenRange accepted, std::optional<int64_t> max_tokens, std::string prompt)
    : load_(std::move(load)),
      parameters_(parameters_of(schema)),
      signature_(signature_of(schema)),
      hints_(std::move(hints)),
      accepted_(accepted),
      max_tokens_(max_tokens),
      prompt_(std::move(prompt)) {}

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
  const std::optional<int64_t> asked = max_tokens_ ? max_tokens_ : tokenizer().most_tokens();
  if (asked && accepted_.most) return std::min(*asked, *accepted_.most);
  return asked ? asked : accepted_.most;
}

TensorHint TextBinder::hint_of(size_t parameter) const {
  const auto found = hints_.find(parameters_[parameter].name());
  return found == hints_.end() ? TensorHint() : found->second;
}

TextSlots TextBinder::slots_among(const std::vector<size_t>& open) const {
  const auto named = [&](const char* name) -> std::optional<size_t> {
    const auto found = std::ranges::find_if(open, [&](size_t i) { return parameters_[i].name() == name; });
    return found == open.end() ? std::nullopt : std::optional(*found);
  };
  if (open.empty())
    throw Error(ExitCode::BadInput, "no tensor parameter is left for the text", "The method is " + signature_);
  TextSlots slots{named("input_ids").value_or(open.front()), named("attention_mask"), named("token_type_ids")};
  for (const size_t i : open) {
    const std::string& name = parameters_[i].name();
    const bool is_placed = i == slots.ids || i == slots.mask || i == slots.type_ids;
    if (is_placed || parameters_[i].default_value() || contains(name, "pos")) continue;
    // Type ids are looked up in a table, and a mask is not.
    const bool takes_types = is_named_like_type_ids(name) || (hint_of(i).embedding_rows && !is_mask_name(name));
    std::optional<size_t>& slot = takes_types || slots.mask ? slots.type_ids : slots.mask;
    if (!slot) slot = i;
  }
  return slots;
}

at::Tensor TextBinder::as_input(TokenIds numbers, int64_t length, int64_t filler, size_t parameter) const {
  const TensorHint hint = hint_of(parameter);
  numbers.resize(length, filler);
  const at::Tensor values = at::tensor(numbers, at::kLong).to(hint.dtype.value_or(at::kLong));
  return hint.traced_shape.size() == 1 ? values : values.unsqueeze(0);
}

void TextBinder::bind(const std::vector<TextParts>& texts, const Given& shared, Given& given,
                      ValueReader& reader) const {
  std::vector<TextParts> prompted = texts;
  prompted.front() = with_start(prompt_, texts.front());
  const Tokens tokens = tokenizer().encode(prompted, most_tokens());
  if (tokens.ids.empty()) throw Error(ExitCode::BadInput, "its text has no tokens");
  std::vector<size_t> open;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    if (!given[i] && !shared[i] && c10::TensorType::get()->isSubtypeOf(*parameters_[i].type())) open.push_back(i);
  }
  const TextSlots slots = slots_among(open);
  const int64_t largest_id = std::ranges::max(tokens.ids);
  if (const auto rows = hint_of(slots.ids).embedding_rows; rows && largest_id >= *rows)
    throw Error(ExitCode::BadInput,
                concat("the tokenizer gives the id ", largest_id, ", and the model knows ", count_of(*rows, "token")),
                "Use the model's own tokenizer.");

  const int64_t count = std::ssize(tokens.ids);
  const int64_t length = slots.mask ? std::max(count, accepted_.least) : count;
  std::vector<std::string> names;
  const auto fill = [&](std::optional<size_t> slot, const TokenIds& numbers, int64_t filler) {
    if (!slot) return;
    given[*slot] = as_input(numbers, length, filler, *slot);
    names.push_back(parameters_[*slot].name());
  };
  fill(slots.ids, tokens.ids, tokenizer().pad_id());
  fill(slots.mask, TokenIds(count, 1), 0);
  fill(slots.type_ids, tokens.type_ids, 0);
  Findings findings;
  if (tokens.uncut_length > tokens.ids.size()) {
    findings.push_back({.kind = FindingKind::TextCut,
                        .severity = Severity::Warning,
                        .message = concat("the text was cut from ", tokens.has_more ? "at least " : "",
                                          tokens.uncut_length, " tokens to ", count),
                        .hint = count == accepted_.most ? "The model takes no more." : "--max-tokens sets where."});
  }
  reader.note_text(slots, names, count_of(count, "token"), findings);
}

Stack TextBinder::padded(Stack values, const TextSlots& slots, int64_t length, std::optional<int64_t> pad_id) const {
  const auto pad = [&](std::optional<size_t> slot, int64_t filler) {
    if (!slot) return;
    const at::Tensor tensor = values[*slot].toTensor();
    values[*slot] = at::constant_pad_nd(tensor, {0, length - tensor.size(-1)}, filler);
  };
  pad(slots.ids, pad_id.value_or(tokenizer().pad_id()));
  pad(slots.mask, 0);
  pad(slots.type_ids, 0);
  return values;
}

}  // namespace mpsrun
