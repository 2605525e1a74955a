#include "batch/earlier_lines.h"

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {

void EarlierLines::add(const std::string& id, ExitCode code, const std::string& input) {
  lines_.emplace(id, Line{code, input, std::ssize(lines_)});
}

std::optional<ExitCode> EarlierLines::take(const std::string& id, const std::string& input) {
  if (lines_.empty()) return std::nullopt;
  const auto found = lines_.lower_bound(id);
  const bool has_line = found != lines_.end() && found->first == id;
  if (order_matters_ && (!has_line || found->second.position != taken_)) {
    throw Error(ExitCode::BadInput,
                concat("item ", excerpt(id), " is new or has moved, which changes the carried state"),
                "Put the items back in their order, or start again with --overwrite.");
  }
  if (!has_line) return std::nullopt;
  const Line line = lines_.extract(found).mapped();
  if (!input.empty() && !line.input.empty() && input != line.input) {
    throw Error(ExitCode::BadInput, concat("item ", excerpt(id), " has changed since its line was written"),
                "Delete the line to run the item again, or start again with --overwrite.");
  }
  ++taken_;
  return line.code;
}

void EarlierLines::require_all_taken() const {
  if (lines_.empty()) return;
  if (taken_ == 0)
    throw Error(ExitCode::BadInput, "none of its ids is among these items",
                "Name the sources as the first command did.");
  throw Error(ExitCode::BadInput,
              concat("it has ", count_of(lines_.size(), "line"), " whose item is gone, such as ",
                     excerpt(lines_.begin()->first)),
              "Put the items back or delete their lines, or start again with --overwrite.");
}

}  // namespace mpsrun
