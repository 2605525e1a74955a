#include "measure/diagnose/repro.h"

#include <ATen/ops/zeros.h>
#include <torch/version.h>

#include "base/file.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "data/formats/output_file.h"
#include "data/tensor/leaves.h"
#include "data/tensor/nested.h"
#include "data/tensor/storage.h"
#include "graph/import/calling.h"
#include "graph/quantize/packed_layers.h"

namespace mpsrun {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view script_body = R"(
from pathlib import Path

import numpy as np
import torch
from torch.jit._serialization import load  # torch.jit.load, which is private from PyTorch 2.16 on.

folder = Path(__file__).parent
model = load(folder / "model.pt")
print(model.code)
inputs = np.load(folder / "inputs.npz").values()
for device in ("cpu", DEVICE):
    print(device, model.to(device)(*(torch.from_numpy(array).to(device) for array in inputs)))
)";

// Files hold dense arrays, so a strided input is saved as its storage, and the graph takes the view again.
class OneOperator {
 public:
  OneOperator(const WrongOperator& suspect, const Stack& arguments) : layouts_(suspect.divergence.inputs) {
    module_.register_attribute("training", c10::BoolType::get(), false);
    module_.register_buffer("device_anchor", at::zeros({0}));
    Value* self = graph_->addInput("self")->setType(module_.type());
    std::vector<Value*> operands;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool names_device = arguments[i].isDevice() && !arguments[i].toDevice().is_cpu();
      operands.push_back(names_device
                             ? graph_->insert(c10::prim::device, {graph_->insertGetAttr(self, "device_anchor")})
                             : insert(arguments[i], suspect.node->schema().arguments()[i].name()));
    }
    Node* node = graph_->insertNode(graph_->create(suspect.node->kind(), operands, 0));
    for (const Value* result : suspect.node->outputs()) node->addOutput()->setType(c10::unshapedType(result->type()));
    graph_->registerOutput(node->outputs().size() == 1
                               ? node->output()
                               : graph_->insertNode(graph_->createTuple(node->outputs()))->output());
    spell_out_packed_layers(*graph_);
    module_.type()->addMethod(
        module_._ivalue()->compilation_unit()->create_function("__torch__.OneOperator.forward", graph_));
  }

  const torch::jit::Module& module() const { return module_; }
  const Leaves& inputs() const { return inputs_; }

 private:
  Value* insert(const c10::IValue& value, const std::string& name) {
    if (tensors_in(value).empty()) return graph_->insertConstant(value.isTensor() ? c10::IValue() : value);
    if (value.isTensor()) return insert_tensor(value.toTensor(), name == "self" ? "input" : name);
    std::vector<Value*> items;
    for (const c10::IValue& item : value.toListRef()) items.push_back(insert(item, concat(name, items.size())));
    return graph_->insertNode(graph_->createList(value.toList().elementType(), items))->output();
  }

  Value* insert_tensor(const at::Tensor& tensor, const std::string& name) {
    const TensorLayout& layout = layouts_.at(next_layout_++);
    if (tensor.dim() == 0 && tensor.scalar_type() == at::kDouble) return graph_->insertConstant(tensor);
    Value* value = graph_->addInput(name);
    if (tensor.scalar_type() == at::kBFloat16)
      value = graph_->insert(c10::aten::to, {value, static_cast<int64_t>(at::kBFloat16)});
    if (tensor.is_contiguous() && layout.offset == 0) {
      inputs_.push_back({name, tensor});
      return value;
    }
    const at::Tensor span = whole_storage(tensor);
    inputs_.push_back({name, at::zeros({layout.offset + span.numel()}, tensor.options())});
    inputs_.back().value.toTensor().slice(0, layout.offset).copy_(span);
    return graph_->insert(c10::aten::as_strided, {value, layout.shape, layout.strides, layout.offset});
  }

  torch::jit::Module module_{"__torch__.OneOperator"};
  std::shared_ptr<Graph> graph_ = std::make_shared<Graph>();
  std::vector<TensorLayout> layouts_;
  size_t next_layout_ = 0;
  Leaves inputs_;
};

}  // namespace

void require_free_folder(const fs::path& folder) {
  std::error_code ignored;
  // A folder that an earlier run wrote may be written again.
  const fs::path script = folder / "repro.py";
  if (fs::is_regular_file(script, ignored) &&
      contains(read_file(script, ExitCode::CannotWrite), "\n# Seen with libtorch "))
    return;
  for (const char* name : {"repro.py", "model.pt", "model.pt2", "inputs.npz", "expected.npz"}) {
    if (fs::exists(folder / name, ignored)) {
      throw Error(ExitCode::CannotWrite, concat("--repro would overwrite ", (folder / name).string()),
                  "Name a new folder.");
    }
  }
}

void write_repro(const fs::path& folder, const WrongOperator& suspect, const OperatorCall& call, const Device& device) {
  make_folder(folder);
  const OneOperator single(suspect, call.arguments);
  const Leaves expected =
      leaves_of(call.expected.size() == 1 ? call.expected[0] : c10::ivalue::Tuple::create(call.expected));
  Findings widened;
  const std::string seen_on =
      device.info().emulated ? "mpsrun's emulator, not on a GPU" : concat(device.type(), " (", device.info().name, ')');
  write_whole_file(folder / "repro.py",
                   concat("# ", suspect.divergence.op, ": ", suspect.divergence.message,
                          ".\n# Seen with libtorch " TORCH_VERSION " on ", seen_on, ".\nDEVICE = \"",
                          device.follows_mps_rules() ? "mps" : device.type(), "\"\n", script_body));
  write_whole_file(folder / "model.pt", serialize(single.module(), {}));
  write_outputs(folder / "inputs.npz", single.inputs(), {}, widened);
  write_outputs(folder / "expected.npz", expected, {}, widened);
}

}  // namespace mpsrun
