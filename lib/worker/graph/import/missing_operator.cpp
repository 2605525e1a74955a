#include "graph/import/missing_operator.h"

#include <ATen/Version.h>
#include <dlfcn.h>
#include <torch/version.h>

#include <filesystem>

#include "base/text.h"

namespace mpsrun {
namespace {

Problem explain(const std::string& op) {
  const std::string space = op.substr(0, op.find(':'));
  if (space == "aten" || space == "prim") {
    return {concat("needs ", op, ", which libtorch " TORCH_VERSION " does not have"),
            "Export it with PyTorch " TORCH_VERSION ", or build mpsrun against the PyTorch that exported it."};
  }
  if (space == "prepacked" || space == "xnnpack" || space.starts_with("metal") || space.starts_with("vulkan")) {
    return {concat("was saved after optimize_for_mobile, and needs ", op, ", which this libtorch does not have"),
            "Save the model again before that step."};
  }
  if (space == "prims" || space == "quantized_decomposed" || space == "torchao" || space == "torch_nn" ||
      space == "export") {
    return {concat("needs ", op, ", which only Python has"),
            space == "prims" ? "Save it without run_decompositions()." : "Export the model without that step."};
  }
  return {"needs the custom operator " + op,
          concat("Give the library that defines it with --load-library FILE",
                 space == "torchvision" ? ": _C.so or _C_stable.so, in torchvision's folder." : ".")};
}

}  // namespace

MissingOperator::MissingOperator(const std::string& op)
    : Error(ExitCode::BadModelFile, explain(op)), is_torchvisions_(op.starts_with("torchvision::")) {}

void load_operator_library(const std::string& path) {
  // A bare name would be searched for on the loader's path, and not in the working folder.
  const std::string file = std::filesystem::exists(path) ? std::filesystem::absolute(path).string() : path;
  if (dlopen(file.c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr) {
    throw Error(ExitCode::BadInput, concat("cannot load the library ", path, ": ", dlerror()),
                "It must be built for libtorch " TORCH_VERSION ".");
  }
}

std::string load_torchvision() {
  Dl_info libtorch{};
  if (dladdr(reinterpret_cast<void*>(&at::show_config), &libtorch) == 0) return {};
  const std::filesystem::path folder = std::filesystem::canonical(libtorch.dli_fname).parent_path();
  // A wheel has libtorch in site-packages/torch/lib, and conda in the environment's lib.
  std::vector<std::filesystem::path> packages{folder.parent_path().parent_path()};
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().filename().string().starts_with("python3")) packages.push_back(entry.path() / "site-packages");
  }
  for (const std::filesystem::path& place : packages) {
    for (const char* name : {"_C.so", "_C_stable.so"}) {
      const std::string library = (place / "torchvision" / name).string();
      if (std::filesystem::exists(library) && dlopen(library.c_str(), RTLD_LAZY | RTLD_GLOBAL) != nullptr)
        return library;
    }
  }
  return {};
}

}  // namespace mpsrun
