// A verified TorchScript file, from which independent copies of the model are loaded.
#pragma once

#include <torch/csrc/jit/api/module.h>

#include <filesystem>

#include "model/identify.h"
#include "protocol/report.h"

namespace mpsrun {

// Makes a library's custom operators known. Throws BadInput.
void load_operator_library(const std::string& path);

class ModelFile {
 public:
  // Throws BadModelFile.
  explicit ModelFile(std::filesystem::path path) : path_(std::move(path)), facts_(identify_model(path_)) {}

  const ArchiveFacts& facts() const { return facts_; }

  // On the CPU and in eval mode, with every GPU that the file names replaced by the CPU. Throws BadModelFile.
  torch::jit::Module load(Findings* findings = nullptr) const;

  // As torch.jit.load(path, map_location="cpu").eval() would.
  torch::jit::Module load_untouched() const;

  // The same, but in the mode that it was saved in.
  torch::jit::Module read() const;

 private:
  std::filesystem::path path_;
  ArchiveFacts facts_;
};

// The bytes of a TorchScript file.
std::string serialize(const torch::jit::Module& module, const std::map<std::string, std::string>& extra_files);

// Throws BadInput, listing the methods there are.
torch::jit::Method require_method(const torch::jit::Module& module, const std::string& name,
                                  const std::string& flag = "--method");

// Calls a method as Python does: `forward` runs with the module's hooks.
c10::IValue call_method(torch::jit::Module module, const std::string& name, std::vector<c10::IValue> arguments);

}  // namespace mpsrun
