// Text that stays text in a terminal, a shell, a file's name and a spreadsheet.
#pragma once

#include <string>
#include <string_view>

namespace mpsrun {

// Shows control characters as \xNN, so that none reaches the terminal.
std::string printable(std::string_view text);

// A line that GitHub Actions cannot take for a command, as it would "::error::" at the start or "##[error]" anywhere.
std::string without_ci_commands(std::string line);

// The word as it must be typed in bash or zsh.
std::string shell_quote(std::string_view word);

// A short, harmless file name that recalls the text. Other texts may get the same.
std::string safe_file_name(std::string_view text);

// A cell, quoted where it must be. Text that a spreadsheet would take for a formula gets an apostrophe in front.
std::string csv_text(std::string_view text);

}  // namespace mpsrun
