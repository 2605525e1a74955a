#include "graph/runtime/foreign_device.h"

namespace mpsrun {
namespace {

c10::Symbol host_mark() { return c10::Symbol::attr("mpsrun_on_host"); }

}  // namespace

void run_operator_on(const Device& device, const Node& node, Stack& stack, torch::jit::Operation& kernel) {
  if (const ForeignDevice* foreign = as_foreign(device)) {
    foreign->run_operator(node, stack);
  } else {
    kernel(stack);
  }
}

void keep_on_host(Node& node) { node.i_(host_mark(), 1); }

bool is_kept_on_host(const Node& node) { return node.hasAttribute(host_mark()); }

}  // namespace mpsrun
