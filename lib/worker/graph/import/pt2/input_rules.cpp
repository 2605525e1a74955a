#include "graph/import/pt2/input_rules.h"

#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"

namespace mpsrun::pt2 {
namespace {

constexpr const char* any_size = "torch.export.Dim.AUTO";
constexpr const char* same_structure_hint = "An exported model takes inputs that are built like its example.";
constexpr const char* wider_range_hint =
    "That size is dynamic already. Its range is that of its Dim in dynamic_shapes, or one that the model's code needs.";

Variables variables_of(const Leaves& inputs) {
  Variables variables;
  for (const auto& [name, value] : inputs) {
    if (value.isInt()) variables[name] = static_cast<double>(value.toInt());
    if (!value.isTensor()) continue;
    const at::Tensor& tensor = value.toTensor();
    variables[name + ".storage_offset"] = static_cast<double>(tensor.storage_offset());
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
      const std::string index = '[' + std::to_string(dim) + ']';
      variables[concat(name, ".shape", index)] = static_cast<double>(tensor.size(dim));
      variables[concat(name, ".stride", index)] = static_cast<double>(tensor.stride(dim));
    }
  }
  return variables;
}

std::string whole(double number) { return format_number(number, 17); }

Range range_of(const Program& program, const std::string& symbol) {
  return program.ranges.contains(symbol) ? program.ranges.at(symbol) : Range();
}

// Of a size such as 2 * s + 1.
struct Line {
  double slope = 0;
  double intercept = 0;
};

std::optional<Line> line_through(const Expression& size, const std::string& symbol) {
  const auto at = [&](double value) { return evaluate(size, {{symbol, value}}).value_or(NAN); };
  const Line line{at(1) - at(0), at(0)};
  const bool is_straight = at(1001) == 1001 * line.slope + line.intercept;
  const bool is_modest = line.slope >= 1 && line.slope < 1e9 && std::abs(line.intercept) < 1e9;
  return is_straight && is_modest ? std::optional(line) : std::nullopt;
}

std::string describe(const Range& range) {
  if (range.least == range.most) return concat(range.least.value_or(0), " only");
  if (!range.most) return concat(range.least.value_or(0), " or more");
  return range.least ? concat(*range.least, " to ", *range.most) : concat("at most ", *range.most);
}

// The sizes that the line gives for a symbol in this range.
Range along(const Line& line, const Range& range) {
  const auto at = [&](int64_t symbol) {
    return static_cast<int64_t>(std::clamp(line.slope * static_cast<double>(symbol) + line.intercept, -1e18, 1e18));
  };
  return {at(range.least > 2 ? range.least.value_or(0) : 0),
          range.most ? std::optional(at(*range.most)) : std::nullopt};
}

}  // namespace

InputRules::InputRules(const Program& program, std::vector<UserInput> inputs)
    : parameters_(program.parameters), has_keywords_(program.has_keywords), inputs_(std::move(inputs)) {
  Leaves example;
  for (const UserInput& input : inputs_) example.push_back({input.name, input.example()});
  example_ = variables_of(example);
  add_size_rules(program);
  add_guards(program);
}

std::vector<Size> InputRules::add_rule_for_each_size() {
  std::vector<Size> sizes;
  for (const UserInput& input : inputs_) {
    if (input.integer) {
      sizes_.push_back({input.name, input.name, std::nullopt});
      sizes.push_back(*input.integer);
    }
    const std::vector<Size> shape = input.tensor ? input.tensor->sizes : std::vector<Size>();
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      sizes_.push_back({concat(input.name, ".shape[", dim, ']'), input.name, dim});
      sizes.push_back(shape[dim]);
    }
  }
  return sizes;
}

void InputRules::add_size_rules(const Program& program) {
  const std::vector<Size> sizes = add_rule_for_each_size();

  // A symbol is known by the first size that is just that symbol.
  std::map<std::string, std::string> owners;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const auto size = parse_expression(sizes[i].expression);
    if (size && !size->variable.empty()) owners.emplace(size->variable, sizes_[i].variable);
  }
  // The others are solved from the first size that is a multiple of them, plus a constant.
  std::map<std::string, Expression> solved;
  for (size_t i = 0; i < sizes.size(); ++i) {
    SizeRule& rule = sizes_[i];
    rule.range = {sizes[i].example, sizes[i].example};
    const auto size = parse_expression(sizes[i].expression);
    if (!size) continue;
    const std::vector<std::string> symbols = pt2::variables_of(*size);
    const auto is_owned = [&](const std::string& symbol) { return owners.contains(symbol); };
    if (!size->variable.empty()) {
      rule.range = range_of(program, size->variable);
      if (rule.range.least <= 2) rule.range.least.reset();
      if (owners.at(size->variable) != rule.variable) rule.equals = renamed(*size, owners);
    } else if (std::ranges::all_of(symbols, is_owned)) {
      rule.range = {};
      rule.equals = renamed(*size, owners);
    } else if (const auto line = symbols.size() == 1 ? line_through(*size, symbols.front()) : std::nullopt) {
      rule.range = along(*line, range_of(program, symbols.front()));
      rule.step = static_cast<int64_t>(line->slope);
      const Expression shifted{"-", {{.variable = rule.variable}, {.number = line->intercept}}};
      const auto [known, is_new] =
          solved.try_emplace(symbols.front(), Expression{"//", {shifted, {.number = line->slope}}});
      if (!is_new)
        rule.equals = Expression{"+", {{"*", {{.number = line->slope}, known->second}}, {.number = line->intercept}}};
    }
  }
}

void InputRules::add_guards(const Program& program) {
  // Guards name a leaf as the model's own signature does: args[0] for the parameter args_0, kwargs['a'] for a.
  std::map<std::string, std::string> known_names;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const std::string& name = inputs_[i].name;
    for (auto entry = example_.lower_bound(name); entry != example_.end() && entry->first.starts_with(name); ++entry) {
      const std::string& variable = entry->first;
      const std::string property = variable.substr(name.size());
      if (!property.empty() && !property.starts_with('.')) continue;
      std::string as_vararg = variable;
      if (const size_t index = name.substr(0, name.find('.')).rfind('_'); index != std::string::npos)
        as_vararg[index] = '.';
      for (const std::string& alias : {concat("flat_args.", i, property), "kwargs." + variable, as_vararg}) {
        if (!example_.contains(alias)) known_names[alias] = variable;
      }
    }
  }
  for (const std::string& text : program.guards) {
    const auto parsed = parse_expression(text);
    const auto expression = parsed ? std::optional(renamed(*parsed, known_names)) : std::nullopt;
    guards_.push_back({expression ? to_text(*expression) : text, expression});
  }
}

std::optional<Problem> InputRules::misfit_of_structure(const Leaves& given) const {
  for (const Leaf& leaf : given) {
    if (std::ranges::count(inputs_, leaf.name, &UserInput::name) == 0)
      return Problem{concat("the model was exported without the input ", excerpt(leaf.name)), same_structure_hint};
  }
  for (const UserInput& input : inputs_) {
    const auto leaf = std::ranges::find(given, input.name, &Leaf::name);
    if (leaf == given.end()) return Problem{concat("nothing gives input ", input.name), same_structure_hint};
    if (input.fixed && exact_text(*input.fixed) != exact_text(leaf->value)) {
      return Problem{
          concat("input ", input.name, " is ", leaf->value, ", and the model was exported for ", *input.fixed, " only"),
          "torch.export fixes plain values. Export it with this one, or pass it as a tensor."};
    }
    if (input.tensor && leaf->value.toTensor().dim() != std::ssize(input.tensor->sizes)) {
      return Problem{concat("input ", input.name, " is ", format_shape(leaf->value.toTensor().sizes().vec()),
                            ", and the model was exported for ", count_of(input.tensor->sizes.size(), "dimension"),
                            ", as in ", format_shape(input.tensor->example_shape())),
                     same_structure_hint};
    }
  }
  return std::nullopt;
}

std::optional<Problem> InputRules::misfit_of_size(const SizeRule& rule, const Variables& variables) {
  const double size = variables.at(rule.variable);
  const auto misfit = [&](const std::string& wanted, const std::string& hint) {
    const std::string subject =
        rule.dim ? concat("dimension ", *rule.dim, " of input ", rule.input) : "input " + rule.input;
    return Problem{concat(subject, " is ", whole(size), ", and the model was exported for ", wanted), hint};
  };
  if (const auto wanted = rule.equals ? evaluate(*rule.equals, variables) : std::nullopt; rule.equals && wanted != size)
    return misfit(concat(to_text(*rule.equals), ", which is ", whole(wanted.value_or(NAN))),
                  "The model ties these sizes together. Give inputs in which they agree.");
  const auto least = static_cast<double>(rule.range.least.value_or(INT64_MIN));
  if (size < least || size > static_cast<double>(rule.range.most.value_or(INT64_MAX)))
    return misfit(describe(rule.range), rule.range.least == rule.range.most ? "" : wider_range_hint);
  if (rule.step && std::fmod(size - least, static_cast<double>(*rule.step)) != 0)
    return misfit(concat(describe(rule.range), ", in steps of ", *rule.step), "");
  return std::nullopt;
}

// In Python, with the sizes that are dynamic already and those that these inputs need to be.
std::string InputRules::dynamic_shapes_of(const Tree& tree, const std::string& name, const Variables& variables) const {
  std::vector<std::string> parts;
  for (size_t i = 0; i < tree.children.size(); ++i) {
    const std::string& key = tree.keys[i];
    const std::string own = dynamic_shapes_of(tree.children[i], concat(name, '.', key), variables);
    parts.push_back(tree.kind == Tree::Kind::Dict ? concat(json_string(key), ": ", own) : own);
  }
  if (tree.kind == Tree::Kind::Dict) return concat('{', join(parts), '}');
  if (tree.kind == Tree::Kind::List) return concat('[', join(parts), ']');
  if (tree.kind != Tree::Kind::Leaf) return concat('(', join(parts), parts.size() == 1 ? ",)" : ")");
  for (const SizeRule& rule : sizes_) {
    const bool is_fixed = rule.range.least && rule.range.least == rule.range.most;
    if (rule.input != name || (is_fixed && variables.at(rule.variable) == example_.at(rule.variable))) continue;
    if (!rule.dim) return any_size;
    parts.push_back(concat(*rule.dim, ": ", any_size));
  }
  return parts.empty() ? "None" : concat('{', join(parts), '}');
}

std::string InputRules::hint_for_export(const Variables& variables) const {
  std::vector<std::string> entries;
  std::vector<std::string> varargs;
  for (size_t i = 0; i < parameters_.children.size(); ++i) {
    const std::string& name = parameters_.keys[i];
    const std::string own = dynamic_shapes_of(parameters_.children[i], name, variables);
    if (name == concat("args_", varargs.size())) {
      varargs.push_back(own);
    } else {
      entries.push_back(concat(json_string(name), ": ", own));
    }
  }
  if (!varargs.empty()) entries.push_back(concat("\"args\": (", join(varargs), ",)"));
  // A file does not tell which of its names come from those.
  const bool may_be_starred = has_keywords_ || std::ranges::any_of(parameters_.keys, [](const std::string& name) {
                                return name.ends_with("_0") && name != "args_0";
                              });
  return concat(
      "Export it with dynamic_shapes={", join(entries), "}, from an example in which those sizes are at least 2.",
      may_be_starred
          ? "\nWhat forward takes as *xs goes into a tuple under \"xs\", and as **kw into a dict under \"kw\"."
          : "");
}

std::optional<Problem> InputRules::misfit_of_guard(const Guard& guard, const Variables& variables) const {
  const std::string hint = "The model's code took a path that needs it. Export it from an example with these shapes.";
  const auto holds = guard.expression ? evaluate(*guard.expression, variables) : std::nullopt;
  if (guard.expression && holds == 0) {
    const auto with_value = [&](const std::string& name) { return concat(name, " is ", whole(variables.at(name))); };
    return Problem{concat("the model was exported for ", excerpt(guard.text, 200), ", and ",
                          list_some(texts_of(pt2::variables_of(*guard.expression), with_value))),
                   hint};
  }
  // One that cannot be read is known to hold for the example alone.
  const auto is_as_example = [&](const SizeRule& rule) {
    return variables.at(rule.variable) == example_.at(rule.variable);
  };
  if (holds || std::ranges::all_of(sizes_, is_as_example)) return std::nullopt;
  return Problem{concat("mpsrun cannot tell whether these shapes meet the model's guard ", excerpt(guard.text, 200)),
                 hint};
}

std::optional<Problem> InputRules::violation(const Leaves& given) const {
  if (auto misfit = misfit_of_structure(given)) return misfit;
  const Variables variables = variables_of(given);
  for (const SizeRule& rule : sizes_) {
    std::optional<Problem> misfit = misfit_of_size(rule, variables);
    if (misfit && misfit->hint.empty()) misfit->hint = hint_for_export(variables);
    if (misfit) return misfit;
  }
  for (const Guard& guard : guards_) {
    if (auto misfit = misfit_of_guard(guard, variables)) return misfit;
  }
  return std::nullopt;
}

std::vector<AcceptedInput> InputRules::accepted_inputs() const {
  std::vector<AcceptedInput> accepted;
  for (const UserInput& input : inputs_) {
    AcceptedInput& entry = accepted.emplace_back(AcceptedInput{input.name});
    if (input.tensor) entry.dtype = dtype_name(input.tensor->dtype);
    if (input.fixed) entry.value = concat(*input.fixed);
    for (const SizeRule& rule : sizes_) {
      if (rule.input == input.name)
        entry.sizes.push_back({rule.range.least, rule.range.most, rule.step, rule.equals ? to_text(*rule.equals) : ""});
    }
  }
  return accepted;
}

std::vector<std::string> InputRules::conditions() const { return texts_of(guards_, &Guard::text); }

std::vector<Expression> InputRules::requirements() const {
  std::vector<Expression> all;
  bool admits_only_example = false;
  const auto add = [&](const std::optional<Expression>& requirement) {
    if (requirement && evaluate(*requirement, example_)) {
      all.push_back(*requirement);
    } else {
      admits_only_example = true;
    }
  };
  const auto number = [](int64_t value) { return Expression{.number = static_cast<double>(value)}; };
  for (const SizeRule& rule : sizes_) {
    const Expression size{.variable = rule.variable};
    if (rule.equals) add(Expression{"==", {size, *rule.equals}});
    const Expression above_least{"-", {size, number(rule.range.least.value_or(0))}};
    if (const int64_t step = rule.step.value_or(1); step > 1)
      add(Expression{"==", {{"%", {above_least, number(step)}}, number(0)}});
  }
  for (const Guard& guard : guards_) add(guard.expression);
  if (!admits_only_example) return all;
  for (const SizeRule& rule : sizes_)
    all.push_back({"==", {{.variable = rule.variable}, {.number = example_.at(rule.variable)}}});
  return all;
}

}  // namespace mpsrun::pt2
