// The kinds of flag that commands are made of.
#pragma once

#include <CLI/App.hpp>

#include "base/text.h"

namespace mpsrun {

// Parses these words, each as it was typed. Throws CLI::ParseError.
void parse_words(CLI::App& app, std::vector<std::string> words);

// One value each time that the flag is given, so that it never swallows MODEL.
CLI::Option* add_repeated(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
                          const std::string& help);

// A flag that takes values between commas, and may be repeated.
CLI::Option* add_list(CLI::App& command, const std::string& flag, std::vector<std::string>& values,
                      const std::string& help);

// A flag that takes a number from 0 up.
CLI::Option* add_amount(CLI::App& command, const std::string& flag, const std::function<void(double)>& set,
                        const std::string& help);

// A flag that takes a number from 0 to 1.
CLI::Option* add_fraction(CLI::App& command, const std::string& flag, std::optional<double>& value,
                          const std::string& help);

// One or more positional paths.
void add_paths(CLI::App& command, const std::string& name, std::vector<std::string>& paths, const std::string& help);

// Accepts a whole number from `least` up.
CLI::Validator at_least(int least);

CLI::Validator device_name();

// Throws CLI::ValidationError about `flag`.
double parse_non_negative(const std::string& flag, const std::string& text);

// A flag that takes one of these names, in any case.
template <class Choice>
CLI::Option* add_choice(CLI::App& command, const std::string& flag, Choice& choice,
                        const std::vector<std::pair<std::string, Choice>>& choices, const std::string& help) {
  const std::vector<std::string> names = texts_of(choices, [](const auto& named) { return named.first; });
  const auto choose = [&choice, choices, flag, names](const std::string& name) {
    const auto found = std::ranges::find(choices, lowercase(name), &std::pair<std::string, Choice>::first);
    if (found == choices.end()) throw CLI::ValidationError(flag, concat('\'', name, "' is not one of ", join(names)));
    choice = found->second;
  };
  return command.add_option_function<std::string>(flag, choose, help)->type_name(join(names, "|"));
}

}  // namespace mpsrun
