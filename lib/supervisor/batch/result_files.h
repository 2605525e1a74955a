// The files that --results stands for.
#pragma once

#include <string>
#include <vector>

namespace mpsrun {

bool has_content(const std::string& path);
bool is_named_like_array(const std::string& results);

struct ResultFiles {
  // All are empty if `name` is.
  ResultFiles(const std::string& name, bool has_output_dir);

  std::vector<std::string> all() const;

  // The one whose permissions the others follow.
  std::string main() const;

  // Whether an earlier batch has left something to continue.
  bool can_be_resumed() const;

  // Before a batch starts anew. Throws BadInput.
  void require_known_format() const;

  // Without --overwrite. Throws BadInput for a file that would be lost. What only describes results that are gone is
  // no loss.
  void require_nothing_lost(bool resumes) const;

  std::string results;
  std::string journal;  // The lines. A table or an array is made from them at the end.
  std::string settings;
  std::string inputs;
  std::string ids;      // Only beside an array.
  std::string outputs;  // Only with --output-dir.
};

}  // namespace mpsrun
