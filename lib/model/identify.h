// Tells from a file's content whether it is a sound TorchScript model, and if not, what it is.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace mpsrun {

// What the archive holds that loading discards.
struct ArchiveFacts {
  std::string saved_on;  // "cuda:0" or "mps"; empty for the CPU.
  std::map<std::string, std::string> extra_files;
  std::string traced_inputs;  // The pickle of the example that the model was traced with.
  bool is_flatbuffer = false;
  bool has_checksums = false;
};

// Verifies every checksum. Throws BadModelFile with the cause and the remedy.
ArchiveFacts identify_model(const std::filesystem::path& path);

}  // namespace mpsrun
