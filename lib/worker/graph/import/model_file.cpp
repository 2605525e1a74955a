#include "graph/import/model_file.h"

#include "base/file.h"
#include "base/text.h"
#include "graph/import/missing_operator.h"
#include "graph/import/pt2/source.h"
#include "graph/import/torchscript/source.h"

namespace mpsrun {

ModelFile::ModelFile(std::filesystem::path path, std::string name)
    : path_(std::move(path)), name_(std::move(name)), stamp_(file_stamp(path_)), facts_(identify_model(path_, name_)) {
  try {
    source_ = facts_.format == ModelFormat::Exported ? pt2::open_source(ZipReader(path_))
                                                     : torchscript::open_source(path_, facts_);
  } catch (const Error& error) {
    require_unchanged();
    throw about_file(error);
  }
}

// The device and the CPU each load the file, and the device would be blamed for a difference.
void ModelFile::require_unchanged() const {
  if (file_stamp(path_) != stamp_)
    throw Error(ExitCode::BadModelFile, name_ + " changed while it was in use", "Repeat the command.");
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
    require_unchanged();
    throw about_file(error);
  }
  require_unchanged();
  if (findings != nullptr) std::ranges::copy(found, std::back_inserter(*findings));
  return module;
}

}  // namespace mpsrun
