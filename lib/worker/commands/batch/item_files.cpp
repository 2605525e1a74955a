#include "commands/batch/item_files.h"

#include "base/fingerprint.h"
#include "base/whole_file.h"

namespace mpsrun {

// Repeating a command loses nothing, so it needs no flag.
std::string save_for(const Item& item, const BatchOptions& options, const std::string& ending,
                     const std::function<std::string(const std::string& path)>& encode) {
  std::string path = (std::filesystem::path(options.output_dir) / (item.file_stem + ending)).string();
  const std::string bytes = encode(path);
  const bool is_kept = item.keeps_files || (item.keeps_answer && (ending == ".txt" || ending == ".png"));
  std::error_code absent;
  if (!is_kept || !std::filesystem::exists(path, absent)) {
    write_whole_file(path, bytes);
  } else if (file_fingerprint(path) != fingerprint(bytes)) {
    throw Error(ExitCode::CannotWrite, path + " already holds another result",
                "Name another --output-dir, or add --overwrite.");
  }
  return path;
}

}  // namespace mpsrun
