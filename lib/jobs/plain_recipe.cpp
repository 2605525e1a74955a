#include "jobs/plain_recipe.h"

#include <c10/core/AutogradState.h>

#include "formats/nested.h"
#include "model/source.h"
#include "protocol/text.h"

namespace mpsrun {

std::optional<Problem> try_plain_recipe(const Subject& subject, const Stack& inputs, const Device& device) {
  torch::jit::Module module = subject.file().load_untouched();
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  try {
    module.to(device.handle());
    subject.set_up(module);
    subject.call(module,
                 map_tensors(inputs, [&](const at::Tensor& tensor) { return tensor.clone().to(device.handle()); }));
    return std::nullopt;
  } catch (const Error& error) {
    return error.problem();
  } catch (const std::exception& error) {
    return explain_exception(error);
  }
}

void require_plain_recipe(const Subject& subject, const Stack& inputs, const Device& device, const Findings& findings) {
  std::optional<Problem> failure = try_plain_recipe(subject, inputs, device);
  // A real MPS device accepts some arguments that its kernels get wrong.
  const auto fallback = std::ranges::find(findings, "cpu_fallback", &Finding::kind);
  if (!failure && fallback != findings.end() && subject.job().cpu_ops.empty())
    failure = {.message = fallback->message, .where = fallback->where};
  if (!failure) return;
  failure->hint = "Without --strict, mpsrun repairs this and runs the model.";
  throw Error(ExitCode::FailsOnDevice, *failure)
      .about(concat("a plain load and .to(\"", device.follows_mps_rules() ? "mps" : device.type(), "\") fails"));
}

}  // namespace mpsrun
