#include "batch/result_files.h"

#include <regex>
#include <set>

#include "base/file.h"
#include "base/text.h"
#include "batch/line_items.h"

namespace mpsrun {
namespace {

bool is_free_or_starts_like(const std::string& path, const char* start) {
  return !has_content(path) || std::regex_search(read_file(path, ExitCode::BadInput, 64), std::regex(start));
}

}  // namespace

bool has_content(const std::string& path) {
  std::error_code absent;
  return std::filesystem::file_size(path, absent) > 0 && !absent;
}

bool is_named_like_array(const std::string& results) { return lowercase(results).ends_with(".npy"); }

ResultFiles::ResultFiles(const std::string& name, bool has_output_dir) : results(name), journal(name) {
  if (name.empty()) return;
  // Earlier releases wrote the lines themselves under any name but that of a table.
  const bool is_array = is_named_like_array(name) && !first_line_of(name).starts_with('{');
  if (is_array || lowercase(name).ends_with(".csv")) journal += ".jsonl";
  if (is_array) ids = std::filesystem::path(name).replace_extension(".ids.json").string();
  settings = name + ".settings";
  inputs = name + ".inputs";
  if (has_output_dir) outputs = name + ".outputs";
}

std::vector<std::string> ResultFiles::all() const {
  std::vector<std::string> files{results, journal == results ? "" : journal, settings, inputs, ids, outputs};
  std::erase(files, "");
  return files;
}

std::string ResultFiles::main() const {
  std::error_code absent;
  return std::filesystem::exists(results, absent) ? results : journal;
}

// All lines of a table or an array may have been deleted.
bool ResultFiles::can_be_resumed() const {
  std::error_code absent;
  return has_content(journal) ||
         (std::filesystem::exists(journal, absent) && has_content(results) && has_content(settings));
}

void ResultFiles::require_known_format() const {
  static const std::set<std::string> others{".npz",   ".safetensors", ".pt",   ".pth",     ".pkl", ".png",
                                            ".wav",   ".tsv",         ".xlsx", ".parquet", ".h5",  ".hdf5",
                                            ".arrow", ".feather",     ".gz",   ".zip"};
  const std::string extension = lowercase(std::filesystem::path(results).extension().string());
  if (others.contains(extension))
    throw Error(ExitCode::BadInput, concat("--results writes JSON Lines, CSV or .npy, not ", extension),
                "Name a .jsonl, .csv or .npy file. --output-dir saves each output as a file of its own.");
}

void ResultFiles::require_nothing_lost(bool resumes) const {
  for (const std::string& file : {results, journal}) {
    if (!resumes && has_content(file))
      throw Error(ExitCode::BadInput, file + " already holds results",
                  "--resume continues them, and --overwrite starts again.");
  }
  const auto require_free = [&](const std::string& file, bool is_free) {
    if (!is_free)
      throw Error(ExitCode::BadInput, concat("--results ", results, " would also overwrite ", file),
                  "Move that file away, name other results, or start again with --overwrite.");
  };
  require_free(settings, resumes || is_free_or_starts_like(settings, R"(^\{\s*"schema": 1,\s*"settings")"));
  require_free(inputs, is_free_or_starts_like(inputs, "^[0-9a-f]{32} "));
  require_free(outputs, is_free_or_starts_like(outputs, "^[^ \n]*-[0-9a-f]{16}"));
  require_free(ids, resumes ? is_free_or_starts_like(ids, R"(^\[(\r?\n[^ ]|\]))") : !has_content(ids));
}

}  // namespace mpsrun
