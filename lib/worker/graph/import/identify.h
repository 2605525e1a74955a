// Tells from a file's content whether it is a sound model, and if not, what it is.
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "graph/import/format.h"

namespace mpsrun {

// What the archive holds that loading discards.
struct ArchiveFacts {
  ModelFormat format = ModelFormat::TorchScript;
  std::map<std::string, std::string> extra_files{};
  bool has_checksums = false;

  // Of TorchScript alone.
  std::string saved_on{};       // "cuda:0" or "mps"; empty for the CPU.
  std::string traced_inputs{};  // The pickle of the example that the model was traced with.
  bool is_flatbuffer = false;
};

// Verifies every checksum. Throws BadModelFile with the cause and the remedy.
// `name` is what messages call the file.
ArchiveFacts identify_model(const std::filesystem::path& path, const std::string& name);

}  // namespace mpsrun
