#include "graph/ir/file_access.h"

#include <torch/csrc/jit/runtime/operator.h>
#include <torch/library.h>

#include "base/text.h"

namespace mpsrun {
namespace {

void refuse(const std::string& op) { TORCH_CHECK(false, op, file_access_refusal); }

void refuse_kernel(const c10::OperatorHandle& op, c10::Stack* /*stack*/) { refuse(op.schema().name()); }

// It is an operator of the interpreter alone, so it has no kernel to override.
void replace_save() {
  for (const auto& op : std::vector(torch::jit::getAllOperatorsFor(c10::aten::save))) {
    const c10::FunctionSchema schema = op->schema();
    torch::jit::deregisterOperator(schema);
    torch::jit::registerOperator(torch::jit::Operator(
        concat(schema), [](c10::Stack& /*stack*/) { refuse("aten::save"); }, c10::AliasAnalysisKind::FROM_SCHEMA));
  }
}

}  // namespace

bool touches_files(const Node& node) {
  if (node.kind().is_prim()) return false;
  const std::string op = op_name(node);
  if (node.kind().is_aten()) return op == "aten::save" || op == "aten::from_file";
  static const std::regex custom("(::|_)(files?|save|load)($|_)");
  return std::regex_search(op, custom);
}

void forbid_file_access() {
  static torch::Library kernels = [] {
    replace_save();
    // Every call of a factory passes this key, whichever device it names.
    torch::Library library(torch::Library::IMPL, "aten", c10::DispatchKey::BackendSelect, __FILE__, __LINE__);
    for (const char* name : {"from_file", "from_file.out"})
      library.impl(name, torch::CppFunction::makeFromBoxedFunction<&refuse_kernel>());
    return library;
  }();
}

}  // namespace mpsrun
