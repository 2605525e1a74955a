#include "tasks/arguments/input_dtypes.h"

#include "base/text.h"
#include "data/inputs/bind.h"
#include "data/tensor/dtype.h"
#include "data/tensor/nested.h"
#include "data/tensor/schema.h"

namespace mpsrun {
namespace {

bool widens_exactly(c10::ScalarType from, c10::ScalarType to) {
  if (c10::isFloatingType(to)) return c10::isFloatingType(from) && c10::elementSize(from) < c10::elementSize(to);
  return c10::isIntegralType(from, false) && c10::elementSize(from) < c10::elementSize(to);
}

Error objection(const std::string& name, c10::ScalarType dtype, const RequiredDtype& required) {
  const std::string wanted = dtype_name(required.dtype);
  std::string hint =
      concat("Give it as ", wanted, ": save it with .astype(\"", wanted, "\"), or end its shape with :", wanted, '.');
  if (c10::isFloatingType(dtype) && c10::isFloatingType(required.dtype))
    hint = concat("--dtype ", wanted, " casts it, which changes its numbers.");
  return {ExitCode::BadInput,
          Problem{concat("input ", name, " is ", dtype_name(dtype), ", but ", required.op, " needs ", wanted), hint,
                  required.where}};
}

c10::ScalarType fitting_dtype(const std::string& name, c10::ScalarType dtype, const TensorHint& hint,
                              const LoadedModel& model, bool may_narrow, Arguments& arguments) {
  const std::string where = hint.required ? hint.required->where : "";
  const auto expected = hint.dtype && c10::isFloatingType(*hint.dtype) ? hint.dtype : main_dtype(model.weights());
  if (dtype == at::kDouble && expected == at::kFloat && (!hint.required || hint.required->dtype == at::kFloat)) {
    arguments.findings.push_back(
        {.kind = FindingKind::InputNarrowed,
         .severity = Severity::Warning,
         .message = concat("input ", name, " is float64, and was narrowed to the model's float32"),
         .where = where,
         .hint = "float64 is NumPy's default; save it with .astype(\"float32\")."});
    return at::kFloat;
  }
  // Embeddings take int32 as well.
  if (!hint.required || hint.required->dtype == dtype || (hint.embedding_rows && dtype == at::kInt)) return dtype;

  const c10::ScalarType wanted = hint.required->dtype;
  const bool exact = widens_exactly(dtype, wanted);
  if (exact || (may_narrow && c10::isFloatingType(dtype) && c10::isFloatingType(wanted))) {
    arguments.findings.push_back(
        {exact ? FindingKind::InputWidened : FindingKind::InputNarrowed, exact ? Severity::Repaired : Severity::Warning,
         concat("input ", name, " is ", dtype_name(dtype), ", and was cast to the model's ", dtype_name(wanted)),
         where});
    return wanted;
  }
  if (!arguments.objection) arguments.objection = objection(name, dtype, *hint.required);
  return dtype;
}

}  // namespace

void fit_input_dtypes(Arguments& arguments, const LoadedModel& model, const TensorMaker& maker, bool may_narrow) {
  const std::vector<c10::Argument> parameters = parameters_of(model.schema());
  std::map<const void*, c10::ScalarType> targets;
  for (size_t i = 0; i < parameters.size(); ++i) {
    visit_leaves(arguments.values[i], parameters[i].name(), [&](const std::string& name, const c10::IValue& leaf) {
      if (!leaf.isTensor()) return;
      targets[leaf.internalToPointer()] =
          fitting_dtype(name, leaf.toTensor().scalar_type(), maker.hint(name), model, may_narrow, arguments);
    });
  }
  arguments.values = map_tensors(
      arguments.values, [&](const at::Tensor& tensor) { return tensor.to(targets.at(tensor.unsafeGetTensorImpl())); });
}

}  // namespace mpsrun
