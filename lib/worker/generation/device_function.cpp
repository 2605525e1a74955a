#include "generation/device_function.h"

#include "graph/ir/whole_graph.h"
#include "graph/runtime/foreign_device.h"

namespace mpsrun {

DeviceFunction::DeviceFunction(const std::string& source, const Device& device) {
  torch::jit::Module module("function");
  module.define(source);
  const Program program{whole_graph(module, "forward"), module};
  const ForeignDevice* foreign = as_foreign(device);
  executable_ =
      foreign != nullptr ? foreign->load_without_waits(program) : std::make_shared<Interpreter>(program, device);
}

at::Tensor DeviceFunction::upload(const at::Tensor& tensor) const {
  return executable_->upload({tensor}).front().toTensor();
}

std::vector<at::Tensor> DeviceFunction::operator()(Stack arguments) const {
  return tensors_in(executable_->call(std::move(arguments)));
}

}  // namespace mpsrun
