#include "device/rule_table.h"

#include <torch/version.h>

#include <map>
#include <ranges>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/nested.h"
#include "device/operators/list.h"
#include "device/rule_conditions.h"

namespace mpsrun::mps_rules {
namespace {

struct Rule {
  Effect effect{};
  std::vector<std::string> dtypes;
  Condition condition = nullptr;
};

using RulesByOperator = std::multimap<std::string, Rule>;

// "2.11-2.13", or "2.11-" from then on.
bool includes_linked_version(const std::string& versions) {
  const auto parse = [](const std::string& text) {
    return std::pair(std::stoi(text), std::stoi(text.substr(text.find('.') + 1)));
  };
  const std::pair linked(TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR);
  const std::string last = versions.substr(versions.find('-') + 1);
  return parse(versions) <= linked && (last.empty() || linked <= parse(last));
}

RulesByOperator read_rules() {
  const std::map<std::string, Effect> effects{{"refused", Effect::Refused},
                                              {"wrong", Effect::Wrong},
                                              {"closes_rows", Effect::ClosesRows},
                                              {"falls_back", Effect::FallsBack}};
  RulesByOperator rules;
  for (const std::string& line : split_lines(mps_rules_table)) {
    std::vector<std::string> columns = split(line, ' ');
    std::erase(columns, "");
    if (columns.empty() || line.starts_with('#')) continue;
    const Rule rule{effects.at(columns.at(0)), split(columns.at(2), ','),
                    columns.at(3) == "-" ? nullptr : condition_named(columns[3])};
    if (!includes_linked_version(columns.at(4))) continue;
    for (const std::string& name : split(columns[1], ',')) rules.emplace("aten::" + name, rule);
  }
  return rules;
}

// A rule covers each overload, and the in-place form.
auto rules_for(const c10::FunctionSchema& schema) {
  static const RulesByOperator rules = read_rules();
  const std::string& name = schema.name();
  const auto [first, last] =
      rules.equal_range(name.ends_with('_') && !name.ends_with("__") ? name.substr(0, name.size() - 1) : name);
  return std::ranges::subrange(first, last);
}

bool is_among(c10::ScalarType dtype, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return name == "any" || name == dtype_name(dtype) || (name == "integers" && c10::isIntegralType(dtype, true)) ||
           (name == "floats" && c10::isFloatingType(dtype)) ||
           (name == "halves" && (dtype == at::kHalf || dtype == at::kBFloat16));
  });
}

}  // namespace

bool has_rule(const c10::FunctionSchema& schema, Effect effect) {
  return std::ranges::any_of(rules_for(schema), [&](const auto& entry) { return entry.second.effect == effect; });
}

std::optional<std::string> objection(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                                     Effect effect) {
  for (const auto& [name, rule] : rules_for(schema)) {
    const std::vector<at::Tensor> tensors =
        rule.effect == effect ? tensors_in(arguments.vec()) : std::vector<at::Tensor>();
    if (tensors.empty() || !is_among(tensors.front().scalar_type(), rule.dtypes)) continue;
    if (rule.condition == nullptr)
      return concat("MPS has no ", rule.dtypes.front() == "any" ? "" : dtype_name(tensors.front().scalar_type()) + ' ',
                    "kernel for ", name);
    if (auto words = rule.condition(schema, arguments)) return words;
  }
  return std::nullopt;
}

}  // namespace mpsrun::mps_rules
