#include "flags.h"

#include <CLI/CLI.hpp>
#include <cmath>
#include <regex>

namespace mpsrun {
namespace {

std::string check_device(std::string& name) {
  name = lowercase(name);
  if (std::regex_match(name, std::regex("auto|cpu|mps(:0)?|mps-emulated|cuda(:[0-9]{1,2})?"))) return {};
  return concat('\'', name, "' is not one of auto, mps, cuda[:N], cpu, mps-emulated");
}

// CLI11 reads [a,b] as two values and [[11]] as [1]. This hides a word's closing bracket from it.
constexpr char bracket_guard = '\0';

std::string without_guard(std::string value) {
  if (value.ends_with(bracket_guard)) value.pop_back();
  return value;
}

}  // namespace

void parse_words(CLI::App& app, std::vector<std::string> words) {
  for (CLI::App* command : app.get_subcommands({})) {
    for (CLI::Option* option : command->get_options()) option->transform(without_guard);
  }
  for (std::string& word : words) {
    if (word.ends_with(']')) word += bracket_guard;
  }
  std::ranges::reverse(words);
  app.parse(words);
}

double parse_non_negative(const std::string& flag, const std::string& text) {
  const double value = parse_decimal(text).value_or(NAN);
  if (!std::isfinite(value) || value < 0) {
    throw CLI::ValidationError(flag, concat('\'', text, "' is not a number from 0 up, such as 0.5 or 1e-3"));
  }
  return value;
}

CLI::Validator at_least(int least) {
  const auto check = [least](const std::string& text) {
    const bool valid = parse_integer(text).value_or(least - 1) >= least;
    return valid ? std::string() : concat('\'', text, "' is not a whole number from ", least, " up");
  };
  return {check, ""};
}

CLI::Validator device_name() { return {check_device, ""}; }

CLI::Option* add_repeated(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
                          const std::string& help) {
  return command.add_option(flag)
      ->description(help)
      ->expected(1)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->each([&values](const std::string& value) { values.push_back(value); });
}

CLI::Option* add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
                      const std::string& help) {
  return add_repeated(command, flag, values, help)->delimiter(',');
}

CLI::Option* add_fraction(CLI::App& command, const std::string& flag, std::optional<double>& value,
                          const std::string& help) {
  const auto set = [&value, flag](double fraction) {
    if (fraction > 1) throw CLI::ValidationError(flag, concat(fraction, " is not a number from 0 to 1, such as 0.9"));
    value = fraction;
  };
  return add_amount(command, flag, set, help)->type_name("X");
}

CLI::Option* add_amount(CLI::App& command, const std::string& flag, const std::function<void(double)>& set,
                        const std::string& help) {
  return command.add_option_function<std::string>(
      flag, [flag, set](const std::string& text) { set(parse_non_negative(flag, text)); }, help);
}

void add_paths(CLI::App& command, const std::string& name, std::vector<std::string>& paths, const std::string& help) {
  command.add_option(name, paths, help)->type_name("")->required();
}

}  // namespace mpsrun
