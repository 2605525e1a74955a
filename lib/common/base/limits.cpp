#include "base/limits.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

struct Rule {
  const char* name;
  const char* unit;
  uint64_t value;
};

constexpr std::array<Rule, 7> defaults{
    {{"tensor-bytes", "bytes in one tensor or input file", uint64_t{16} << 30U},
     {"image-pixels", "pixels in one image", 250'000'000},
     {"archive-growth", "bytes more when the archive is unpacked", uint64_t{4} << 30U},
     {"nesting", "levels of nesting", 200},
     {"line-bytes", "bytes in one line or text", uint64_t{256} << 20U},
     {"memory-growth", "bytes more than after the first item", uint64_t{2} << 30U},
     {"gpu-memory", "bytes of weights on a GPU", 0}}};

// What reads a nested value calls itself for each level, and macOS gives a thread half a megabyte of stack.
constexpr int64_t deepest_safe_nesting = 500;

std::array<Rule, defaults.size()> rules = defaults;

}  // namespace

void set_limits(const LimitFlags& flags) {
  rules = defaults;
  const std::vector<std::string> names = texts_of(rules, &Rule::name);
  for (const auto& [name, value] : flags) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end())
      throw Error(ExitCode::BadInput, concat("there is no limit '", name, '\''), suggest(name, names));
    if (name == "nesting" && value > deepest_safe_nesting)
      throw Error(ExitCode::BadInput, concat("nesting cannot be raised above ", deepest_safe_nesting));
    rules.at(found - names.begin()).value = value;
  }
}

uint64_t limit(Limit which) { return rules.at(static_cast<size_t>(which)).value; }

void require_within(Limit which, uint64_t amount) {
  const Rule& rule = rules.at(static_cast<size_t>(which));
  if (amount <= rule.value) return;
  throw Error(ExitCode::BadInput, concat(amount, ' ', rule.unit, " are over the limit of ", rule.value),
              concat("--limit ", rule.name, "=N raises it."));
}

}  // namespace mpsrun
