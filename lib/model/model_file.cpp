#include "model/model_file.h"

#include <ATen/Context.h>
#include <dlfcn.h>
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/version.h>

#include <regex>

#include "base/text.h"
#include "model/file_access.h"
#include "model/graph.h"
#include "model/source.h"
#include "values/bind.h"
#include "values/containers.h"

namespace mpsrun {
namespace {

// On Apple silicon none is selected, and packed weights cannot load without one.
void select_quantized_engine() {
  at::Context& context = at::globalContext();
  if (context.qEngine() == at::kNoQEngine && std::ranges::count(at::Context::supportedQEngines(), at::kQNNPACK) > 0) {
    context.setQEngine(at::kQNNPACK);
  }
}

Error explain_load_failure(const std::string& path, const std::exception& error) {
  const std::string text = message_of(error);
  const std::string newer_hint =
      "Export it with PyTorch " TORCH_VERSION ", or build mpsrun against the PyTorch that exported it.";
  std::smatch match;
  if (std::regex_search(text, match, std::regex(R"(Unknown builtin op: (\w+)::(\w+))")) ||
      std::regex_search(text, match, std::regex(R"(Unknown type name '__torch__\.torch\.classes\.(\w+)\.(\w+))"))) {
    const std::string name = concat(match.str(1), "::", match.str(2));
    if (match[1] == "aten" || match[1] == "prim") {
      return {ExitCode::BadModelFile, concat(path, " needs ", name, ", which libtorch " TORCH_VERSION " does not have"),
              newer_hint};
    }
    const bool vision = match[1] == "torchvision";
    return {ExitCode::BadModelFile, concat(path, " needs the custom operator ", name),
            concat("Give the library that defines it with --load-library FILE",
                   vision ? ": _C.so, in torchvision's folder." : ".")};
  }
  if (contains(text, "--allow-file-access"))
    return {ExitCode::BadModelFile, path + " touches files while it loads", file_access_hint};
  if (contains(text, "required keyword attribute 'value' is undefined")) {
    return {ExitCode::BadModelFile,
            concat(path, " was saved after optimize_for_inference, which left its oneDNN weights out"),
            "No program can load it. Save the model again before that step."};
  }
  return {ExitCode::BadModelFile, concat(path, " cannot be loaded: ", first_line(text)),
          contains(text, "Arguments for call are not valid") ? newer_hint
                                                             : "The file may be damaged, or from a newer PyTorch."};
}

bool names_a_gpu(const torch::jit::Node& node) {
  if (node.kind() == c10::aten::device || node.kind() == c10::Symbol::aten("cuda")) return true;
  if (!is_device_constant(node)) return false;
  const c10::Device device(node.s(c10::attr::value));
  return !device.is_cpu() && !device.is_meta();
}

bool reads_training_flag(const Node* node) {
  return node->kind() == c10::prim::GetAttr && node->s(c10::attr::name) == "training";
}

// Returns whether there was anything to replace.
bool replace_gpus_in_code(const torch::jit::Module& module) {
  bool replaced = false;
  for (Node* node : all_code(module)) {
    if (!names_a_gpu(*node)) continue;
    const torch::jit::WithInsertPoint before(node);
    replaced = replaced || node->kind() != c10::aten::device;
    node->output()->replaceAllUsesWith(
        is_tensor(node->output()) ? node->input(0) : node->owningGraph()->insertConstant(c10::Device(at::kCPU)));
    node->destroy();
  }
  return replaced;
}

void replace_gpus_in_attributes(const torch::jit::Module& root) {
  for (torch::jit::Module module : root.modules()) {
    for (const auto& attribute : module.named_attributes(false)) {
      if (attribute.value.isDevice()) module._ivalue()->setAttr(attribute.name, c10::Device(at::kCPU));
    }
  }
}

}  // namespace

void load_operator_library(const std::string& path) {
  // A bare name would be searched for on the loader's path, and not in the working folder.
  const std::string file = std::filesystem::exists(path) ? std::filesystem::absolute(path).string() : path;
  if (dlopen(file.c_str(), RTLD_LAZY | RTLD_GLOBAL) == nullptr) {
    throw Error(ExitCode::BadInput, concat("cannot load the library ", path, ": ", dlerror()),
                "It must be built for libtorch " TORCH_VERSION ".");
  }
}

torch::jit::Module ModelFile::read() const {
  select_quantized_engine();
  try {
    torch::jit::Module module = torch::jit::load(path_.string(), at::kCPU);
    if (!facts_.is_flatbuffer) return module;
    // A flatbuffer's tensors point into memory that ends with this one handle.
    std::istringstream archive(serialize(module, {}));
    return torch::jit::load(archive, at::kCPU);
  } catch (const std::exception& error) {
    throw explain_load_failure(path_.string(), error);
  }
}

torch::jit::Module ModelFile::load_untouched() const {
  torch::jit::Module module = read();
  module.eval();
  return module;
}

torch::jit::Module ModelFile::load(Findings* findings) const {
  torch::jit::Module module = read();
  const bool was_training = module.attr("training", false).toBool();
  module.eval();
  const bool named_a_gpu = replace_gpus_in_code(module);
  replace_gpus_in_attributes(module);
  if (findings == nullptr) return module;

  if (!facts_.has_checksums)
    findings->push_back({"no_checksums", Severity::Note, "the file has no checksums, so damage to it would not show"});
  if (!facts_.saved_on.empty()) {
    findings->push_back({"saved_on_gpu", Severity::Repaired,
                         concat("the file was saved on ", facts_.saved_on, ", and was loaded on the CPU")});
  }
  if (named_a_gpu) {
    findings->push_back(
        {"baked_device", Severity::Repaired, "the code names a GPU, which was replaced by the device in use"});
  }
  if (was_training && std::ranges::any_of(all_code(module), reads_training_flag))
    findings->push_back({"eval_mode", Severity::Note, "the file was saved in training mode, and runs in eval mode"});
  return module;
}

std::string serialize(const torch::jit::Module& module, const std::map<std::string, std::string>& extra_files) {
  std::ostringstream bytes;
  module.save(bytes, {extra_files.begin(), extra_files.end()});
  return std::move(bytes).str();
}

torch::jit::Method require_method(const torch::jit::Module& module, const std::string& name, const std::string& flag) {
  if (auto method = module.find_method(name)) return *method;
  std::vector<std::string> signatures;
  for (const auto& method : module.get_methods())
    signatures.push_back("  " + signature_of(method.function().getSchema()));
  throw Error(ExitCode::BadInput, concat("the model has no method '", name, '\''),
              signatures.empty() ? "It has no methods at all: it only holds data."
                                 : concat("Choose one with ", flag, " NAME:\n", join(signatures, "\n")));
}

c10::IValue call_method(torch::jit::Module module, const std::string& name, std::vector<c10::IValue> arguments) {
  const std::vector<c10::Argument> parameters = parameters_of(module.get_method(name).function().getSchema());
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = with_classes_of(parameters[i].type(), arguments[i]);
  return name == "forward" ? module(std::move(arguments)) : module.get_method(name)(std::move(arguments));
}

}  // namespace mpsrun
