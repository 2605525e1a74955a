// The inputs that an exported graph is right for. On others it may give wrong numbers without an error.
#pragma once

#include "graph/import/pt2/expression.h"
#include "graph/import/pt2/signature.h"
#include "protocol/inspection.h"

namespace mpsrun::pt2 {

// They are those that Python checks. Like Python, they let a dynamic size be 0 or 1 unless it starts above 2.
class InputRules {
 public:
  InputRules(const Program& program, std::vector<UserInput> inputs);

  // The first rule that these inputs break. Only their shapes are read.
  std::optional<Problem> violation(const Leaves& given) const;

  std::vector<AcceptedInput> accepted_inputs() const;

  // What must hold beside the ranges, such as "x.shape[0] % 2 == 0".
  std::vector<std::string> conditions() const;

  // Those, and the steps and ties of sizes. Each can be evaluated.
  std::vector<Expression> requirements() const;

 private:
  // A tensor's dimension, or an integer input.
  struct SizeRule {
    std::string variable;  // "x.shape[0]"
    std::string input;
    std::optional<size_t> dim;
    Range range{};
    std::optional<Expression> equals{};  // Of other variables.
    std::optional<int64_t> step{};       // It is the least of its range, plus a multiple of this.
  };

  struct Guard {
    std::string text;
    std::optional<Expression> expression;
  };

  std::vector<Size> add_rule_for_each_size();
  void add_size_rules(const Program& program);
  void add_guards(const Program& program);
  std::optional<Problem> misfit_of_structure(const Leaves& given) const;
  static std::optional<Problem> misfit_of_size(const SizeRule& rule, const Variables& variables);
  std::string dynamic_shapes_of(const Tree& tree, const std::string& name, const Variables& variables) const;
  std::string hint_for_export(const Variables& variables) const;
  std::optional<Problem> misfit_of_guard(const Guard& guard, const Variables& variables) const;

  Tree parameters_;
  bool has_keywords_;
  std::vector<UserInput> inputs_;
  std::vector<SizeRule> sizes_;
  std::vector<Guard> guards_;
  Variables example_;
};

}  // namespace mpsrun::pt2
