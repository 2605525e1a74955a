#include "jobs/plain_recipe.h"

#include <c10/core/AutogradState.h>

#include "base/text.h"
#include "formats/nested.h"
#include "model/source.h"
#include "passes/workarounds.h"

namespace mpsrun {

namespace {

// What Module::to does, which itself refuses the key that the emulator has on a Mac.
torch::jit::Module moved_plainly(const torch::jit::Module& module, const Device& device) {
  std::set<const void*> registered;
  for (const at::Tensor& tensor : module.parameters()) registered.insert(tensor.unsafeGetTensorImpl());
  for (const at::Tensor& tensor : module.buffers()) registered.insert(tensor.unsafeGetTensorImpl());
  const auto move = [&](const at::Tensor& tensor) {
    if (device.is_cpu() || !registered.contains(tensor.unsafeGetTensorImpl())) return tensor;
    return tensor.detach().to(device.handle()).set_requires_grad(tensor.requires_grad());
  };
  return map_tensors(module._ivalue(), move).toObject();
}

}  // namespace

Leaves run_plain_recipe(const Subject& subject, torch::jit::Module module, const Stack& inputs, const Device& device) {
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  module = moved_plainly(module, device);
  subject.set_up(module);
  device.seed(subject.job().seed);
  return subject.call(module, map_tensors(inputs, [&](const at::Tensor& tensor) { return device.upload(tensor); }));
}

std::optional<Problem> try_plain_recipe(const Subject& subject, const Stack& inputs, const Device& device,
                                        const Findings& findings) {
  try {
    run_plain_recipe(subject, subject.file().load_untouched(), inputs, device);
  } catch (const Error& error) {
    return error.problem();
  } catch (const std::exception& error) {
    return explain_exception(error);
  }
  // A real MPS device accepts some arguments that its kernels get wrong, and an input that it cannot hold was not
  // moved.
  const auto refused = std::ranges::find_if(findings, [&](const Finding& finding) {
    return finding.kind.starts_with("float64") || is_forced_fallback(finding);
  });
  return refused == findings.end() ? std::nullopt
                                   : std::optional(Problem{.message = refused->message, .where = refused->where});
}

Error strict_failure(Problem failure, const Device& device) {
  failure.hint = "Without --strict, mpsrun repairs this. mpsrun fix writes the repairs into a file.";
  return Error(ExitCode::FailsOnDevice, failure)
      .about(concat("a plain load and .to(\"", device.follows_mps_rules() ? "mps" : device.type(), "\") fails"));
}

}  // namespace mpsrun
