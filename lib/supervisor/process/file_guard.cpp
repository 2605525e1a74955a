#include "process/file_guard.h"

#include <sys/stat.h>

#include "base/named_files.h"
#include "base/text.h"
#include "base/whole_file.h"

namespace mpsrun {
namespace {

std::string identity_of(const struct stat& status) { return concat(status.st_dev, ':', status.st_ino); }

// One that does not exist yet goes by its name, in which a Mac ignores case.
std::string identity_of(const std::string& path) {
  struct stat status{};
  if ((path == "-" ? fstat(STDIN_FILENO, &status) : stat(path.c_str(), &status)) == 0) return identity_of(status);
  return lowercase(destination_of(path).string());
}

std::string path_in(const Job& job, const std::string& path) {
  return path.empty() ? path : (std::filesystem::path(job.directory) / path).string();
}

Error overwrites_input(const std::string& writer, const std::string& path) {
  return {ExitCode::BadInput,
          concat(writer, " would overwrite ", path == "-" ? "standard input" : path, ", which this command reads"),
          "Name another file."};
}

}  // namespace

FileGuard::FileGuard() {
  struct stat status{};
  if (fstat(STDOUT_FILENO, &status) == 0 && S_ISREG(status.st_mode)) writers_[identity_of(status)] = "standard output";
}

bool FileGuard::is_written(const std::string& path) const {
  return !path.empty() && !writers_.empty() && writers_.contains(identity_of(path));
}

void FileGuard::require_not_written(const std::string& path) const {
  if (is_written(path)) throw overwrites_input(writers_.at(identity_of(path)), path);
}

void FileGuard::reads(const std::string& path) {
  require_not_written(path);
  if (!path.empty()) read_.insert(identity_of(path));
}

void FileGuard::writes(const std::string& path, const std::string& writer) {
  if (path.empty()) return;
  const std::string identity = identity_of(path == "-" ? "./-" : path);
  if (read_.contains(identity)) throw overwrites_input(writer, path);
  const auto [first, is_new] = writers_.emplace(identity, writer);
  if (!is_new)
    throw Error(ExitCode::BadInput, concat(first->second, " and ", writer, " would overwrite each other in ", path),
                "Give each its own file.");
}

void FileGuard::add_reads(const Job& job) {
  for (const std::string& path : files_read_by(job)) reads(path);
  if (!job.update) reads(path_in(job, job.expect));
}

void FileGuard::add_writes(const Job& job, const std::string& owner) {
  writes(path_in(job, job.output), owner + "--output");
  if (job.update) writes(path_in(job, job.expect), owner + "--update");
  writes(path_in(job, job.bench.trace), owner + "--trace");
  if (job.repro.empty()) return;
  try {
    for (const char* name : {"repro.py", "model.pt", "model.pt2", "inputs.npz", "expected.npz"})
      writes(path_in(job, concat(job.repro, '/', name)), owner + "--repro");
  } catch (const Error& error) {
    // As for any other file that is in that folder's way.
    throw Error(ExitCode::CannotWrite, error.problem().message, "Name a new folder.");
  }
}

std::set<std::string> files_read_by(const Job& job) {
  std::set<std::string> files{path_in(job, job.model), path_in(job, job.labels), path_in(job, job.text.tokenizer)};
  for (const std::string& library : job.libraries) files.insert(path_in(job, library));
  for (const std::string& input : job.inputs) files.merge(files_of_input(input, job.directory));
  for (const Job& side : job.compared) files.merge(files_read_by(side));
  files.erase("");
  return files;
}

FileGuard guard_files_of(const Job& job) {
  FileGuard guard;
  guard.add_reads(job);
  guard.add_writes(job);
  return guard;
}

}  // namespace mpsrun
