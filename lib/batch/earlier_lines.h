// The lines that --resume finds, and whether they still belong to the items of the same ids.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/error.h"

namespace mpsrun {

class EarlierLines {
 public:
  // With a carried state, the lines must be those of the first items, in their order.
  explicit EarlierLines(bool order_matters) : order_matters_(order_matters) {}

  // `input` is the fingerprint of what the item was, or empty if that is not known.
  void add(const std::string& id, ExitCode code, const std::string& input);

  // How the next item of the list ended, if it has a line. Each line counts for one item. An empty `input` is not
  // compared. Throws BadInput.
  std::optional<ExitCode> take(const std::string& id, const std::string& input);

  // After the last item. Throws BadInput if a line is left.
  void require_all_taken() const;

  bool has(const std::string& id) const { return lines_.contains(id); }

 private:
  struct Line {
    ExitCode code;
    std::string input;
    int64_t position;
  };

  bool order_matters_;
  std::multimap<std::string, Line> lines_;
  int64_t taken_ = 0;
};

}  // namespace mpsrun
