// Keeps a command from writing over a file that it reads, or that another of its outputs goes to.
#pragma once

#include <map>
#include <set>
#include <string>

#include "protocol/job.h"

namespace mpsrun {

// Files are told apart by what they are and not by their names, so links are seen through. An empty path is no file,
// and "-" is standard input. The members throw BadInput, whichever of two uses comes first.
class FileGuard {
 public:
  // Standard output is the first output, if it goes to a file.
  FileGuard();

  void reads(const std::string& path);

  // `writer` names it in a message, as "--html".
  void writes(const std::string& path, const std::string& writer);

  // Those that the job's flags name. `owner` comes before each flag in a message.
  void add_reads(const Job& job);
  void add_writes(const Job& job, const std::string& owner = {});

  // As `reads`, but for outputs so far only, so that a batch need not remember its items.
  void require_not_written(const std::string& path) const;

  bool is_written(const std::string& path) const;

 private:
  std::set<std::string> read_;
  std::map<std::string, std::string> writers_;
};

// The files that the job reads, but for `expect`.
std::set<std::string> files_read_by(const Job& job);

// Throws BadInput unless the job's own files are apart.
FileGuard guard_files_of(const Job& job);

}  // namespace mpsrun
