// Shell completions, from the commands' own flags.
#pragma once

#include "options.h"

namespace mpsrun {

std::string bash_completions(const CLI::App& app);
std::string zsh_completions(const CLI::App& app);

}  // namespace mpsrun
