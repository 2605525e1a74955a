#include "device/rule_table.h"

#include <torch/version.h>

#include <map>
#include <sstream>

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "data/tensor/nested.h"
#include "device/operators/list.h"

namespace mpsrun::mps_rules {
namespace {

std::string next_word(std::istream& line) {
  std::string word;
  line >> word;
  return word;
}

std::string rest_of(std::istream& line) {
  std::string rest;
  std::getline(line >> std::ws, rest);
  return rest;
}

Versions read_versions(const std::string& text) {
  const size_t dash = text.find('-');
  return {text.substr(0, dash), text.substr(dash + 1)};
}

Rule read_rule(std::istream& line) {
  static const std::map<std::string, Effect> effects{
      {"refused", Effect::Refused},       {"wrong", Effect::Wrong},   {"closes_rows", Effect::ClosesRows},
      {"unreliable", Effect::Unreliable}, {"aborts", Effect::Aborts}, {"falls_back", Effect::FallsBack}};
  Rule rule{effects.at(next_word(line))};
  for (const std::string& name : split(next_word(line), ',')) rule.operators.push_back("aten::" + name);
  rule.dtypes = split(next_word(line), ',');
  if (const std::string condition = next_word(line); condition != "-") rule.condition = condition_named(condition);
  rule.pytorch = read_versions(next_word(line));
  rule.source = rest_of(line);
  return rule;
}

void read_detail(std::istream& line, Rule& rule) {
  static const std::map<std::string, Workaround> workarounds{{"contiguous", Workaround::Contiguous},
                                                             {"float32", Workaround::Float32},
                                                             {"separate_bias", Workaround::SeparateBias},
                                                             {"raised_mask", Workaround::RaisedMask},
                                                             {"placement", Workaround::Placement}};
  const std::string key = next_word(line);
  if (key == "macos") {
    rule.macos = read_versions(next_word(line));
  } else if (key == "workaround") {
    rule.workaround = workarounds.at(next_word(line));
  } else {
    TORCH_CHECK(key == "probe", "rules.txt has the unknown key ", key);
    rule.probe = rest_of(line);
  }
}

const std::vector<Rule>& all_rules() {
  static const std::vector<Rule> all = [] {
    std::vector<Rule> rules;
    for (const std::string& text : split_lines(mps_rules_table)) {
      if (trim(text).empty() || text.starts_with('#')) continue;
      std::istringstream line(text);
      if (text.starts_with(' ')) {
        read_detail(line, rules.back());
      } else {
        rules.push_back(read_rule(line));
      }
    }
    return rules;
  }();
  return all;
}

class RuleIndex {
 public:
  explicit RuleIndex(bool (*is_wanted)(const Rule&)) {
    for (const Rule& rule : all_rules()) {
      if (!is_wanted(rule)) continue;
      all_.push_back(&rule);
      for (const std::string& name : rule.operators) {
        by_operator_[name].push_back(&rule);
        by_operator_[name + '_'].push_back(&rule);
      }
    }
  }

  const std::vector<const Rule*>& all() const { return all_; }

  const std::vector<const Rule*>& of(const c10::FunctionSchema& schema) const {
    static const std::vector<const Rule*> none;
    const auto found = by_operator_.find(schema.name());
    return found == by_operator_.end() ? none : found->second;
  }

 private:
  std::vector<const Rule*> all_;
  std::unordered_map<std::string, std::vector<const Rule*>> by_operator_;
};

const RuleIndex& linked_rules() {
  static const RuleIndex index([](const Rule& rule) { return rule.holds_for_linked_libtorch(); });
  return index;
}

const RuleIndex& rules_with_probes() {
  static const RuleIndex index([](const Rule& rule) { return !rule.probe.empty(); });
  return index;
}

bool is_among(c10::ScalarType dtype, const std::vector<std::string>& names) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    if (name == "integers") return c10::isIntegralType(dtype, true);
    if (name == "floats") return c10::isFloatingType(dtype);
    if (name == "halves") return dtype == at::kHalf || dtype == at::kBFloat16;
    return name == "any" || name == dtype_name(dtype);
  });
}

std::optional<c10::ScalarType> dtype_of_first_tensor(c10::ArrayRef<c10::IValue> arguments) {
  if (!arguments.empty() && arguments[0].isTensor()) return arguments[0].toTensor().scalar_type();
  const std::vector<at::Tensor> tensors = tensors_in(arguments.vec());
  return tensors.empty() ? std::nullopt : std::optional(tensors.front().scalar_type());
}

}  // namespace

Version parse_version(const std::string& text) {
  const std::vector<std::string> numbers = split(text + ".0", '.');
  return {std::stoi(numbers[0]), std::stoi(numbers[1])};
}

bool Versions::include(Version version) const {
  return parse_version(first) <= version && (last.empty() || version <= parse_version(last));
}

bool Rule::holds_for_linked_libtorch() const { return pytorch.include({TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR}); }

std::optional<std::string> Rule::objection(const c10::FunctionSchema& schema,
                                           c10::ArrayRef<c10::IValue> arguments) const {
  const std::optional<c10::ScalarType> dtype = dtype_of_first_tensor(arguments);
  if (!dtype || !is_among(*dtype, dtypes)) return std::nullopt;
  if (condition != nullptr) return condition(schema, arguments);
  return concat("MPS has no ", dtypes.front() == "any" ? "" : dtype_name(*dtype) + ' ', "kernel for ", schema.name());
}

const std::vector<const Rule*>& known_faults() { return rules_with_probes().all(); }

const std::vector<const Rule*>& known_faults_of(const c10::FunctionSchema& schema) {
  return rules_with_probes().of(schema);
}

bool has_rule(const c10::FunctionSchema& schema, Effect effect) {
  return std::ranges::count(linked_rules().of(schema), effect, &Rule::effect) > 0;
}

std::optional<std::string> objection(const c10::FunctionSchema& schema, c10::ArrayRef<c10::IValue> arguments,
                                     Effect effect) {
  for (const Rule* rule : linked_rules().of(schema)) {
    if (auto words = rule->effect == effect ? rule->objection(schema, arguments) : std::nullopt) return words;
  }
  return std::nullopt;
}

}  // namespace mpsrun::mps_rules
