#include "graph/import/torchscript/source.h"

#include <ATen/Context.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/version.h>

#include "base/text.h"
#include "data/tensor/nested.h"
#include "data/tensor/storage.h"
#include "device/host.h"
#include "graph/import/missing_operator.h"
#include "graph/import/torchscript/examples.h"
#include "graph/import/torchscript/outline.h"
#include "graph/ir/file_access.h"
#include "graph/ir/graph.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun::torchscript {
namespace {

// On Apple silicon none is selected, and packed weights cannot load without one.
void select_quantized_engine() {
  at::Context& context = at::globalContext();
  if (context.qEngine() == at::kNoQEngine && std::ranges::count(at::Context::supportedQEngines(), at::kQNNPACK) > 0) {
    context.setQEngine(at::kQNNPACK);
  }
}

[[noreturn]] void explain_load_failure(const std::exception& error) {
  if (const auto op = unknown_operator_in(error)) throw MissingOperator(*op);
  const Failure failure = classify(error);
  if (failure == Failure::FileAccess)
    throw Error(ExitCode::BadModelFile, "touches files while it loads", file_access_hint);
  if (failure == Failure::LostOneDnnWeights) {
    throw Error(ExitCode::BadModelFile, "was saved after optimize_for_inference, which left its oneDNN weights out",
                "No program can load it. Save the model again before that step.");
  }
  throw Error(ExitCode::BadModelFile, "cannot be loaded: " + first_line(message_of(error)),
              failure == Failure::OtherSchema ? "Export it with PyTorch " TORCH_VERSION
                                                ", or build mpsrun against the PyTorch that exported it."
                                              : "The file may be damaged, or from a newer PyTorch.");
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

// libtorch's loader reads each weight into memory. Afterwards, the file's own pages can take its place.
void map_weights(const torch::jit::Module& module, MappedRecords mapped) {
  std::vector<at::Tensor> weights = tensors_in(c10::IValue(module._ivalue()));
  for (const Node* node : all_code(module)) {
    if (const auto constant = constant_tensor(*node)) weights.push_back(*constant);
  }
  std::set<const void*> seen{nullptr};
  size_t bytes = 0;
  for (const at::Tensor& weight : weights) {
    const bool is_new = weight.defined() && weight.is_cpu() && seen.insert(storage_of(weight)).second;
    if (!is_new) continue;
    mapped.replace_memory_of(weight.storage());
    bytes += weight.storage().nbytes();
  }
  if (bytes >= fewest_bytes_worth_returning) return_free_memory();
}

class Source : public ModelSource {
 public:
  Source(ModelArchive file, ArchiveFacts facts) : file_(std::move(file)), facts_(std::move(facts)) {}

  ModelFormat format() const override { return ModelFormat::TorchScript; }

  std::string saved_on() const override { return facts_.saved_on; }

  torch::jit::Module load(Purpose purpose, Findings& findings) const override {
    torch::jit::Module module = read();
    if (purpose == Purpose::Inspect) return module;
    const bool was_training = module.attr("training", false).toBool();
    module.eval();
    if (replace_gpus_in_code(module)) {
      findings.push_back({FindingKind::BakedDevice, Severity::Repaired,
                          "the code names a GPU, which was replaced by the device in use"});
    }
    replace_gpus_in_attributes(module);
    if (was_training && std::ranges::any_of(all_code(module), reads_training_flag))
      findings.push_back(
          {FindingKind::EvalMode, Severity::Note, "the file was saved in training mode, and runs in eval mode"});
    if (module.hasattr("mobile_optimized")) {
      findings.push_back(
          {.kind = FindingKind::MobileOptimized,
           .severity = Severity::Warning,
           .message = "the file was saved after optimize_for_mobile, which packs layers for the CPU alone",
           .hint = "Save the model again before that step."});
    }
    return module;
  }

  torch::jit::Module load_for_plain_move(c10::Device /*device*/, const std::string& /*device_type*/) const override {
    torch::jit::Module module = read();
    module.eval();
    return module;
  }

  std::string plain_move(const std::string& device_type) const override {
    return concat("a load on the CPU, .eval() and .to(\"", device_type, "\")");
  }

  Executor executor() const override { return Executor::Default; }

  std::optional<Example> example(const torch::jit::Module& module, const std::string& method) const override {
    const auto arguments = bundled_example(module, method);
    return arguments ? std::optional(Example{*arguments, "bundled example"}) : std::nullopt;
  }

  std::optional<Example> example_shapes(const std::string& method) const override {
    const auto arguments = traced_example(facts_, method);
    return arguments ? std::optional(Example{*arguments, "traced example"}) : std::nullopt;
  }

  void describe_unloadable(Inspection& inspection) const override {
    if (facts_.is_flatbuffer) return;
    try {
      const ZipReader archive(file_.path);
      inspection.missing_operators = missing_operators_in_code(archive);
      inspection.methods = methods_in_code(archive);
    } catch (const std::exception&) {
      return;  // The error of the load says more.
    }
  }

 private:
  torch::jit::Module read() const {
    select_quantized_engine();
    try {
      torch::jit::Module module = torch::jit::load(file_.path.string(), at::kCPU);
      if (!facts_.is_flatbuffer) {
        map_weights(module, MappedRecords(file_, ZipReader(file_.path)));
        return module;
      }
      // A flatbuffer's tensors point into memory that ends with this one handle.
      std::istringstream archive(serialize(module, {}));
      return torch::jit::load(archive, at::kCPU);
    } catch (const std::exception& error) {
      explain_load_failure(error);
    }
  }

  ModelArchive file_;
  ArchiveFacts facts_;
};

}  // namespace

std::unique_ptr<ModelSource> open_source(const ModelArchive& archive, const ArchiveFacts& facts) {
  return std::make_unique<Source>(archive, facts);
}

}  // namespace mpsrun::torchscript
