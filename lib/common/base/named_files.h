// The files that a VALUE reads, as far as that can be told without the model.
#pragma once

#include <set>
#include <string>

namespace mpsrun {

// For a flag -i [NAME=]VALUE: the file that it names, those in its JSON, and those that they name in turn. Paths start
// at `directory`.
std::set<std::string> files_of_input(const std::string& input, const std::string& directory = {});

// Those that these files name, if they are JSON, and so on.
std::set<std::string> files_named_inside(const std::set<std::string>& files, const std::string& directory = {});

}  // namespace mpsrun
