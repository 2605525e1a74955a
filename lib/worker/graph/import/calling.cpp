#include "graph/import/calling.h"

#include <torch/csrc/jit/runtime/interpreter.h>

#include "base/error.h"
#include "base/text.h"
#include "data/tensor/containers.h"
#include "data/tensor/schema.h"
#include "graph/ir/graph.h"

namespace mpsrun {
namespace {

bool has_forks(const torch::jit::Module& module) {
  return std::ranges::any_of(all_code(module), [](const Node* node) { return node->kind() == c10::prim::fork; });
}

// libtorch has no way to call these with a launcher.
bool has_hooks(const torch::jit::Module& module) {
  return !module.type()->getForwardPreHooks().empty() || !module.type()->getForwardHooks().empty();
}

// On other threads, the forks of a call that has failed would go on, and outlive the module.
c10::IValue call_with_forks_in_place(torch::jit::Method method, std::vector<c10::IValue> arguments) {
  const auto result = method.run_async(std::move(arguments), {}, [](const std::function<void()>& task) { task(); });
  result->wait();
  return result->value();
}

}  // namespace

torch::jit::Method require_method(const torch::jit::Module& module, const std::string& name, const std::string& flag,
                                  const std::vector<std::string>& others) {
  if (auto method = module.find_method(name)) return *method;
  std::vector<std::string> signatures;
  for (const auto& method : module.get_methods())
    signatures.push_back("  " + signature_of(method.function().getSchema()));
  for (const std::string& other : others) signatures.push_back("  " + other);
  throw Error(ExitCode::BadInput, concat("the model has no method '", name, '\''),
              signatures.empty() ? "It has no methods at all: it only holds data."
                                 : concat("Choose one with ", flag, " NAME:\n", join(signatures, "\n")));
}

c10::IValue call_method(torch::jit::Module module, const std::string& name, std::vector<c10::IValue> arguments,
                        Executor executor) {
  const torch::jit::Method method = module.get_method(name);
  const std::vector<c10::Argument> parameters = parameters_of(method.function().getSchema());
  for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = with_classes_of(parameters[i].type(), arguments[i]);
  if (executor == Executor::Default && has_forks(module) && !has_hooks(module))
    return call_with_forks_in_place(method, std::move(arguments));
  if (executor == Executor::Default)
    return name == "forward" ? module(std::move(arguments)) : method(std::move(arguments));
  arguments.insert(arguments.begin(), module._ivalue());
  const torch::jit::Code code(method.graph(), name);
  torch::jit::InterpreterState(code).run(arguments);
  return arguments.front();
}

std::string serialize(const torch::jit::Module& module, const std::map<std::string, std::string>& extra_files) {
  std::ostringstream bytes;
  module.save(bytes, {extra_files.begin(), extra_files.end()});
  return std::move(bytes).str();
}

}  // namespace mpsrun
