// Suite files and folders of models, as lists of cases. docs/ci.md gives the format.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/error.h"

namespace mpsrun {

// A long flag of `run`, which is also a key of a case.
struct FlagKey {
  enum class Takes : uint8_t { Nothing, One, Many };

  std::string name;
  Takes takes = Takes::One;
  std::string help{};
};

struct Case {
  std::string name;
  std::string model;
  std::vector<std::string> flags{};  // For `run`.
  std::vector<std::string> requirements{};
  ExitCode expected_exit = ExitCode::Success;
  bool allow_emulator = false;
};

struct Suite {
  std::filesystem::path directory;  // Where its paths start.
  std::vector<Case> cases;
};

// These throw BadInput.
std::vector<Case> parse_suite(std::string_view text, const std::vector<FlagKey>& flags);

// Each model under a folder is a case. It takes NAME.inputs.npz and NAME.expected.npz if they lie beside it.
Suite read_suite(const std::filesystem::path& path, const std::vector<FlagKey>& flags, bool updating);

std::string suite_schema(const std::vector<FlagKey>& flags);

}  // namespace mpsrun
