// A verified model file of any format, from which independent copies of the model are loaded. Their weights are
// mapped from it.
#pragma once

#include <filesystem>

#include "base/open_file.h"
#include "graph/import/identify.h"
#include "graph/import/model_source.h"

namespace mpsrun {

// Its members throw BadModelFile.
class ModelFile {
 public:
  // `name` is what messages call the file. `method` chooses among the programs of a .pt2.
  ModelFile(std::filesystem::path path, std::string name, const std::string& method = "forward");

  // Another program of the same file, which is not verified again.
  ModelFile(const ModelFile& verified, const std::string& method);

  const std::filesystem::path& path() const { return path_; }
  const ArchiveFacts& facts() const { return facts_; }
  const ModelSource& source() const { return *source_; }

  // If the model needs torchvision's operators, they are loaded too.
  torch::jit::Module load(ModelSource::Purpose purpose = ModelSource::Purpose::Run, Findings* findings = nullptr) const;

  // Whatever was computed from the weights counts only once this has passed.
  void require_unchanged() const;

 private:
  void open_source(const std::string& method);
  torch::jit::Module load_with_torchvision(ModelSource::Purpose purpose, Findings& findings) const;
  void require_same_file() const;
  Error about_file(const Error& error) const;

  std::filesystem::path path_;
  std::string name_;
  std::string stamp_;
  std::shared_ptr<const OpenFile> file_;
  ArchiveFacts facts_;
  std::unique_ptr<ModelSource> source_;
};

}  // namespace mpsrun
