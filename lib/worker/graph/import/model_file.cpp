#include "graph/import/model_file.h"

#include <fcntl.h>

#include "base/file.h"
#include "base/text.h"
#include "graph/import/missing_operator.h"
#include "graph/import/pt2/source.h"
#include "graph/import/torchscript/source.h"

namespace mpsrun {

namespace {

// Null if it cannot be opened, which identifying it then explains.
std::shared_ptr<const OpenFile> open_for_mapping(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  return file.number() < 0 ? nullptr : std::make_shared<OpenFile>(std::move(file));
}

}  // namespace

ModelFile::ModelFile(std::filesystem::path path, std::string name, const std::string& method)
    : path_(std::move(path)),
      name_(std::move(name)),
      stamp_(file_stamp(path_)),
      file_(open_for_mapping(path_)),
      facts_(identify_model(path_, name_)) {
  open_source(method);
}

ModelFile::ModelFile(const ModelFile& verified, const std::string& method)
    : path_(verified.path_),
      name_(verified.name_),
      stamp_(verified.stamp_),
      file_(verified.file_),
      facts_(verified.facts_) {
  open_source(method);
}

void ModelFile::open_source(const std::string& method) {
  require_same_file();
  try {
    source_ = facts_.format == ModelFormat::Exported ? pt2::open_source(ZipReader(path_), {path_, file_}, method)
                                                     : torchscript::open_source({path_, file_}, facts_);
  } catch (const Error& error) {
    require_same_file();
    throw about_file(error);
  }
}

void ModelFile::require_unchanged() const {
  if (!file_ || file_->has_changed()) throw changed_in_use(name_);
}

// Each load opens the path again, and the device would be blamed for a difference.
void ModelFile::require_same_file() const {
  require_unchanged();
  if (file_stamp(path_) != stamp_) throw changed_in_use(name_);
}

Error ModelFile::about_file(const Error& error) const {
  Problem problem = error.problem();
  // A source's own errors say what the file is or has. Any other, such as a limit's, is a sentence of its own.
  problem.message = concat(name_, error.code() == ExitCode::BadModelFile ? " " : ": ", problem.message);
  return {ExitCode::BadModelFile, problem};
}

torch::jit::Module ModelFile::load_with_torchvision(ModelSource::Purpose purpose, Findings& findings) const {
  try {
    return source_->load(purpose, findings);
  } catch (const MissingOperator& missing) {
    const std::string library = missing.is_torchvisions() ? load_torchvision() : "";
    if (library.empty()) throw;
    findings.push_back(
        {FindingKind::LibraryLoaded, Severity::Note, "torchvision's operators were loaded from " + library});
  }
  return source_->load(purpose, findings);
}

torch::jit::Module ModelFile::load(ModelSource::Purpose purpose, Findings* findings) const {
  Findings found;
  if (!facts_.has_checksums)
    found.push_back(
        {FindingKind::NoChecksums, Severity::Note, "the file has no checksums, so damage to it would not show"});
  if (const std::string gpu = source_->saved_on(); !gpu.empty())
    found.push_back({FindingKind::SavedOnGpu, Severity::Repaired,
                     concat("the file was saved on ", gpu, ", and was loaded on the CPU")});
  torch::jit::Module module;
  try {
    module = load_with_torchvision(purpose, found);
  } catch (const Error& error) {
    require_same_file();
    throw about_file(error);
  }
  require_same_file();
  if (findings != nullptr) std::ranges::copy(found, std::back_inserter(*findings));
  return module;
}

}  // namespace mpsrun
