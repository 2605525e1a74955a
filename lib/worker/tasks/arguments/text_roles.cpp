#include "tasks/arguments/text_roles.h"

#include <ATen/ops/arange.h>

#include <regex>

#include "base/wording.h"
#include "data/inputs/tensor_spec.h"
#include "data/tensor/schema.h"
#include "tasks/arguments/token_uses.h"

namespace mpsrun {
namespace {

bool takes_tensor(const c10::Argument& parameter) {
  return parameter.type()->kind() != c10::TypeKind::AnyType && c10::TensorType::get()->isSubtypeOf(*parameter.type());
}

// `mask`, `input_mask` and `padding_mask` are not among them, since libraries use each in both senses.
std::optional<TextRole> role_by_name(const std::string& name) {
  static const std::vector<std::pair<std::regex, TextRole>> names{
      {std::regex("input_ids"), TextRole::Ids},
      {std::regex("attention_masks?"), TextRole::Mask},
      {std::regex("(src_)?key_padding_mask"), TextRole::PaddingMask},
      {std::regex("(token_|input_)?(type|segment)(s|_ids)"), TextRole::Types},
      {std::regex("((input|src|source|seq|sequence|text|token|valid|x)_)?(lengths?|lens?)"), TextRole::Lengths},
      {std::regex("prompt_length"), TextRole::PromptLength},
      {std::regex("positions|(position|pos)_ids"), TextRole::Positions}};
  for (const auto& [pattern, role] : names) {
    if (std::regex_match(name, pattern)) return role;
  }
  return std::nullopt;
}

// An embedding of two rows may as well be for a language, or mark a word.
bool names_hint_at_types(const c10::Argument& parameter, const TokenUses& uses, const std::vector<Weight>& weights) {
  static const std::regex of_types(R"((^|[._])(type|seg)\w*(\.weight)?$)");
  return std::regex_search(parameter.name(), of_types) || std::ranges::any_of(weights, [&](const Weight& weight) {
           return std::ranges::count(uses.embeddings, weight.reader) > 0 && std::regex_search(weight.name, of_types);
         });
}

// Whether the graph uses a mask, and never in the sense of this role.
bool uses_contradict(TextRole mask, const TokenUses& uses) {
  std::set<TextRole> roles = uses.roles;
  roles.insert(uses.likely_roles.begin(), uses.likely_roles.end());
  const auto agrees = [&](TextRole used) { return (used == TextRole::Mask) == (mask == TextRole::Mask); };
  return !roles.empty() && std::ranges::none_of(roles, agrees);
}

std::optional<TextRole> derived_role(const c10::Argument& parameter, const TensorHint& hint, const TokenUses& uses,
                                     const std::vector<Weight>& weights) {
  const std::optional<TextRole> named = role_by_name(parameter.name());
  const bool is_floating = hint.dtype && c10::isFloatingType(*hint.dtype);
  // Floating lengths may be fractions of the longest.
  if (named == TextRole::Lengths && is_floating) return std::nullopt;
  // Types whose embedding has a row for padding count from the next.
  if (named == TextRole::Types && uses.first_rows.contains(1)) return std::nullopt;
  if (named && !is_mask(*named)) return named;
  if (named && uses_contradict(*named, uses)) return std::nullopt;
  // To PyTorch's layers, a floating mask is one to add.
  if (named == TextRole::PaddingMask && is_floating && uses.roles.empty()) return TextRole::AdditiveMask;
  if (named && uses.roles.size() != 1) return named;
  if (!named && hint.embedding_rows && !is_mask_name(parameter.name()))
    return hint.embedding_rows <= 2 && names_hint_at_types(parameter, uses, weights) ? std::optional(TextRole::Types)
                                                                                     : std::nullopt;
  if (!named && (parameter.default_value() || (uses.may_be_square && hint.traced_shape.empty()))) return std::nullopt;
  if (uses.roles.size() != 1) return std::nullopt;
  const TextRole used = *uses.roles.begin();
  return !named || (named == TextRole::Mask) == (used == TextRole::Mask) ? std::optional(used) : std::nullopt;
}

// What an export was made with for one parameter.
struct Sample {
  at::Tensor rows;
  at::Tensor ids;  // Undefined unless they have the same shape.

  // Such as torch.ones for every input, which shows only shapes.
  bool is_placeholder() const { return ids.defined() && is_uniform(ids) && is_uniform(rows); }

  bool is_additive() const {
    if (!rows.is_floating_point()) return false;
    const at::Tensor is_closed = rows.le(closing_score);
    return is_closed.any().item<bool>() && is_closed.logical_or(rows.eq(0)).all().item<bool>();
  }

  // Padding is at one end of a text.
  bool changes_twice_in_a_row() const { return rows.ne(0).diff().sum(1).gt(1).any().item<bool>(); }

  // Padding repeats one id, and a text does not.
  bool has_padding_at(const at::Tensor& places) const {
    if (!ids.defined() || places.all().item<bool>()) return false;
    return is_uniform(ids.masked_select(places)) && !is_uniform(ids.masked_select(places.logical_not()));
  }
};

std::optional<Sample> sample_of(LoadedModel& model, const std::string& name, const std::string& ids_name) {
  const std::optional<at::Tensor> rows = sample_rows(model, name);
  if (!rows) return std::nullopt;
  const std::optional<at::Tensor> ids = sample_rows(model, ids_name);
  return Sample{*rows, ids && ids->sizes() == rows->sizes() ? *ids : at::Tensor()};
}

bool sample_contradicts(TextRole role, const Sample& sample, const TokenUses& uses) {
  const at::Tensor is_set = sample.rows.ne(0);
  if (role == TextRole::Types) return !sample.is_placeholder() && is_set.all().item<bool>();
  if (role == TextRole::AdditiveMask) return false;
  if (!sample.rows.eq(1).equal(is_set)) return true;
  if (role == TextRole::PaddingMask) return sample.has_padding_at(is_set.logical_not());
  if (sample.is_placeholder() && uses.roles.contains(TextRole::Mask)) return false;
  const bool hides_a_whole_text = !is_set.any(1).all().item<bool>();
  return hides_a_whole_text || sample.has_padding_at(is_set);
}

// The role by name and use, as far as the file's sample bears it out.
std::optional<TextRole> unstated_role(LoadedModel& model, const c10::Argument& parameter, const std::string& ids,
                                      const TensorHint& hint, const TokenUses& uses) {
  const std::optional<TextRole> derived = derived_role(parameter, hint, uses, model.weights());
  const TextRole claimed = derived.value_or(role_by_name(parameter.name()).value_or(TextRole::Ids));
  if (!is_mask(claimed) && claimed != TextRole::Types) return derived;
  const std::optional<Sample> sample = sample_of(model, parameter.name(), ids);
  if (!sample) return derived;
  if (is_mask(claimed) && !role_by_name(parameter.name()) && sample->changes_twice_in_a_row()) return std::nullopt;
  if (is_mask(claimed) && sample->is_additive() && !uses_contradict(TextRole::AdditiveMask, uses))
    return TextRole::AdditiveMask;
  return sample_contradicts(claimed, *sample, uses) ? std::nullopt : derived;
}

// BERT counts from 0, and RoBERTa from the row after its padding. Nothing if the sample counts from elsewhere, or
// does not count up and no flag has said that these are positions.
std::optional<int64_t> first_position_of(const std::optional<Sample>& sample, const TokenUses& uses, bool is_stated) {
  if (uses.first_rows.size() > 1) return std::nullopt;
  const int64_t first = uses.first_rows.empty() ? 0 : *uses.first_rows.begin();
  if (!sample || sample->rows.size(1) < 2 || sample->is_placeholder()) return first;
  // A row with padding need not count up.
  const at::Tensor starts = sample->rows.to(at::kLong).sub(at::arange(sample->rows.size(1)));
  for (const at::Tensor& row : starts.unbind()) {
    if (is_uniform(row)) return row[0].item<int64_t>() == first ? std::optional(first) : std::nullopt;
  }
  return is_stated ? std::optional(first) : std::nullopt;
}

struct StatedRole {
  TextRole role = TextRole::Ids;
  std::optional<int64_t> first_position{};
};

StatedRole parse_role(const std::string& text) {
  static const std::vector<std::string> names{"ids",   "mask",    "padding-mask", "additive-mask",
                                              "types", "lengths", "positions"};
  constexpr std::string_view counted = "positions:";
  const auto first = text.starts_with(counted) ? parse_integer(text.substr(counted.size())) : std::nullopt;
  if (first && *first >= 0 && *first <= INT32_MAX) return {TextRole::Positions, first};
  const auto found = std::ranges::find(names, text);
  if (found == names.end())
    throw Error(ExitCode::BadInput, concat("--text-input has no role '", excerpt(text), '\''), suggest(text, names));
  return {static_cast<TextRole>(found - names.begin())};
}

std::map<std::string, StatedRole> stated_roles(const std::vector<std::string>& flags,
                                               const c10::FunctionSchema& schema) {
  const std::vector<c10::Argument> parameters = parameters_of(schema);
  std::map<std::string, StatedRole> stated;
  for (const std::string& flag : flags) {
    const std::vector<std::string> sides = split(flag, '=');
    if (sides.size() != 2)
      throw Error(ExitCode::BadInput, concat("--text-input takes PARAMETER=ROLE, not '", excerpt(flag), '\''));
    const auto parameter = std::ranges::find(parameters, sides[0], &c10::Argument::name);
    if (parameter == parameters.end() || !takes_tensor(*parameter))
      throw Error(ExitCode::BadInput,
                  concat("--text-input names ", excerpt(sides[0]), ", which is no tensor parameter"),
                  "The method is " + signature_of(schema));
    if (!stated.emplace(sides[0], parse_role(sides[1])).second)
      throw Error(ExitCode::BadInput, concat("--text-input names ", sides[0], " twice"));
  }
  return stated;
}

// The one that is named so, else the first that indexes a table of tokens. Empty if nothing tells.
std::string parameter_of_ids(const std::vector<c10::Argument>& parameters,
                             const std::map<std::string, StatedRole>& stated, const TensorHints& hints) {
  for (const auto& [name, role] : stated) {
    if (role.role == TextRole::Ids) return name;
  }
  std::string first;
  for (const c10::Argument& parameter : parameters) {
    const std::string& name = parameter.name();
    if (!takes_tensor(parameter) || stated.contains(name)) continue;
    if (role_by_name(name) == TextRole::Ids) return name;
    const bool indexes_tokens = !role_by_name(name) && hints.contains(name) && hints.at(name).embedding_rows > 2;
    if (first.empty() && indexes_tokens) first = name;
  }
  return first;
}

// The first of no standard name. Empty if there is none.
std::string parameter_left_for_ids(const std::vector<c10::Argument>& parameters,
                                   const std::map<std::string, StatedRole>& stated) {
  const auto found = std::ranges::find_if(parameters, [&](const c10::Argument& parameter) {
    const std::string& name = parameter.name();
    return takes_tensor(parameter) && !stated.contains(name) && !role_by_name(name) && !is_mask_name(name);
  });
  return found == parameters.end() ? "" : found->name();
}

std::optional<c10::ScalarType> dtype_for(TextRole role, const TokenUses& uses) {
  if (role == TextRole::AdditiveMask) return at::kFloat;
  if (!is_mask(role)) return std::nullopt;
  return uses.needs_bool || (role == TextRole::PaddingMask && !uses.needs_number) ? std::optional(at::kBool)
                                                                                  : std::nullopt;
}

// Nothing if the positions are not to be filled in.
std::optional<int64_t> first_position_for(LoadedModel& model, const c10::Argument& parameter, const std::string& ids,
                                          const std::map<std::string, StatedRole>& stated, const TokenUses& uses) {
  const auto flag = stated.find(parameter.name());
  // A model that can count them itself knows better.
  const bool is_optional = parameter.type()->kind() != c10::TypeKind::TensorType;
  if (flag == stated.end() && is_optional) return std::nullopt;
  if (flag != stated.end() && flag->second.first_position) return flag->second.first_position;
  return first_position_of(sample_of(model, parameter.name(), ids), uses, flag != stated.end());
}

}  // namespace

bool is_uniform(const at::Tensor& values) {
  return values.numel() > 0 && values.eq(values.flatten()[0]).all().item<bool>();
}

std::optional<at::Tensor> sample_rows(LoadedModel& model, const std::string& parameter) {
  const auto sample =
      model.is_exported() ? model.source().example(model.module(), model.options().method) : std::nullopt;
  const std::vector<c10::Argument> parameters = parameters_of(model.schema());
  const auto index = std::ranges::find(parameters, parameter, &c10::Argument::name) - parameters.begin();
  if (!sample || index >= std::ssize(sample->arguments) || !sample->arguments[index].isTensor()) return std::nullopt;
  const at::Tensor& values = sample->arguments[index].toTensor();
  if (values.dim() == 0 || values.numel() == 0) return std::nullopt;
  return values.reshape({-1, values.size(-1)});
}

void add_text_roles(LoadedModel& model, const std::vector<std::string>& flags, TensorHints& hints) {
  const std::map<std::string, StatedRole> stated = stated_roles(flags, model.schema());
  const std::vector<c10::Argument> parameters = parameters_of(model.schema());
  std::string ids = parameter_of_ids(parameters, stated, hints);
  if (!ids.empty()) hints[ids].role = TextRole::Ids;
  if (std::ranges::count_if(parameters, takes_tensor) < 2) return;
  if (ids.empty()) ids = parameter_left_for_ids(parameters, stated);
  const bool has_named_mask = std::ranges::any_of(parameters, [](const c10::Argument& parameter) {
    return is_mask(role_by_name(parameter.name()).value_or(TextRole::Ids));
  });
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::string& name = parameters[i].name();
    if (!takes_tensor(parameters[i]) || name == ids) continue;
    const bool is_stated = stated.contains(name);
    TensorHint& hint = hints[name];
    const TokenUses uses = token_uses_of(model.graph().inputs()[i + 1], hint.dtype, model.graph(), model.module());
    std::optional<TextRole> role =
        is_stated ? stated.at(name).role : unstated_role(model, parameters[i], ids, hint, uses);
    if (role == TextRole::Ids && is_stated) throw Error(ExitCode::BadInput, "--text-input gives the ids twice");
    if (role == TextRole::Positions) {
      const auto first = first_position_for(model, parameters[i], ids, stated, uses);
      if (!first) continue;
      hint.first_position = *first;
    }
    // A further mask is for something else, such as the special tokens.
    const bool is_further_mask = role && is_mask(*role) && !is_stated && !role_by_name(name) && has_named_mask;
    if (!role || role == TextRole::Ids || is_further_mask) continue;
    hint.role = role;
    hint.role_dtype = hint.dtype.value_or(dtype_for(*role, uses).value_or(at::kLong));
  }
}

}  // namespace mpsrun
