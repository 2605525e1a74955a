#include "passes/survey.h"

#include <regex>

#include "base/text.h"
#include "device/mps_rules.h"
#include "formats/dtype.h"
#include "formats/nested.h"
#include "model/source.h"
#include "passes/intercept.h"

namespace mpsrun {
namespace {

// A composite's message names the operator that it hides.
std::string describe_failure(const std::string& message, const Node& node) {
  std::smatch missing;
  if (!std::regex_search(message, missing,
                         std::regex(R"('(\w+::\w+)[.\w]*' is not currently implemented for the MPS)"))) {
    return first_line(message);
  }
  return describe_missing(missing[1], node);
}

class Surveyor {
 public:
  Surveyor(const Program& program, const Stack& inputs, const Device& device)
      : device_(device),
        hoped_(program, inputs, device),
        as_written_(program, inputs, device, {}, Locations::Reading::AsWritten) {}

  void visit(const Node& node, Stack& stack, torch::jit::Operation& kernel) {
    if (!hoped_.is_meant_for_device(node)) {
      kernel(stack);
      return;
    }
    const std::vector<size_t> scalars = scalar_operands(stack);
    const std::optional<at::Tensor> unheld_operand = first_unheld(stack, scalars);
    const std::optional<std::string> failure = unheld_operand ? std::nullopt : try_on_device(node, stack, kernel);
    kernel(stack);
    const std::optional<at::Tensor> unheld_result = first_unheld(stack, {});

    if (unheld_result) result_.directions.results_stay_on_host.insert(&node);
    if (const auto unheld = unheld_result ? unheld_result : unheld_operand) {
      refuse({&node, describe_unheld(*unheld, device_), is_float64(*unheld), is_float64(*unheld) && !unheld_operand});
    } else if (failure) {
      refuse({&node, *failure});
    } else {
      for (const size_t i : scalars) result_.directions.narrow_scalars.emplace(&node, i);
    }
  }

  Survey take() { return std::move(result_); }

 private:
  // Beside a floating tensor, a 0-dim float64 operand takes that tensor's dtype, so narrowing it changes nothing.
  std::vector<size_t> scalar_operands(const Stack& arguments) const {
    const auto is_narrower = [](const at::Tensor& tensor) { return tensor.is_floating_point() && !is_float64(tensor); };
    std::vector<size_t> scalars;
    if (device_.holds(at::kDouble) || std::ranges::none_of(tensors_in(arguments), is_narrower)) return scalars;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (is_float64_scalar(arguments[i])) scalars.push_back(i);
    }
    return scalars;
  }

  std::optional<at::Tensor> first_unheld(const Stack& values, const std::vector<size_t>& skipped) const {
    for (size_t i = 0; i < values.size(); ++i) {
      for (const at::Tensor& tensor : tensors_in(values[i])) {
        if (!device_.holds(tensor) && std::ranges::count(skipped, i) == 0) return tensor;
      }
    }
    return std::nullopt;
  }

  std::optional<std::string> try_on_device(const Node& node, const Stack& arguments, torch::jit::Operation& kernel) {
    const c10::FunctionSchema& schema = node.schema();
    if (device_.follows_mps_rules()) {
      if (auto limit = mps_rules::broken_limit(schema, arguments)) return limit;
    }
    std::string signature;
    for (const at::Tensor& tensor : tensors_in(arguments)) signature += describe_tensor(tensor) + ';';
    if (is_view(node) || !tried_.emplace(&node, signature).second) return std::nullopt;
    try {
      Stack copies = arguments_on_device(schema, arguments);
      kernel(copies);
      device_.synchronize();
      return std::nullopt;
    } catch (const std::exception& error) {
      if (is_out_of_memory(message_of(error))) throw;
      return describe_failure(message_of(error), node);
    }
  }

  Stack arguments_on_device(const c10::FunctionSchema& schema, Stack arguments) const {
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (schema.arguments()[i].name() == "device") arguments[i] = device_.handle();
      if (mps_rules::argument_must_stay_on_host(schema, i)) continue;
      arguments[i] = map_tensors(arguments[i], [&](const at::Tensor& tensor) {
        return device_.upload(device_.holds(tensor) ? tensor.detach() : tensor.detach().to(at::kFloat));
      });
    }
    return arguments;
  }

  void refuse(Refusal refusal) {
    if (!result_.directions.on_host.insert(refusal.node).second) return;
    refusal.own_choice = as_written_.site_of(*refusal.node) == Site::Host;
    result_.refusals.push_back(std::move(refusal));
  }

  const Device& device_;
  Locations hoped_;
  Locations as_written_;
  std::set<std::pair<const Node*, std::string>> tried_;
  Survey result_;
};

}  // namespace

Survey survey(const Program& program, const Stack& inputs, const Device& device) {
  Surveyor surveyor(program, inputs, device);
  rehearse(program, device, inputs,
           [&](const Node& node, Stack& stack, torch::jit::Operation& kernel) { surveyor.visit(node, stack, kernel); });
  return surveyor.take();
}

}  // namespace mpsrun
