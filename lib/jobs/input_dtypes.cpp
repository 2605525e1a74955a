#include "jobs/input_dtypes.h"

#include "base/text.h"
#include "formats/dtype.h"
#include "formats/nested.h"
#include "values/bind.h"

namespace mpsrun {
namespace {

bool widens_exactly(c10::ScalarType from, c10::ScalarType to) {
  if (c10::isFloatingType(to)) return c10::isFloatingType(from) && c10::elementSize(from) < c10::elementSize(to);
  return c10::isIntegralType(from, false) && c10::elementSize(from) < c10::elementSize(to);
}

Error objection(const std::string& name, c10::ScalarType dtype, const DtypeDemand& demand) {
  const std::string wanted = dtype_name(demand.dtype);
  std::string hint =
      concat("Give it as ", wanted, ": save it with .astype(\"", wanted, "\"), or end its shape with :", wanted, '.');
  if (c10::isFloatingType(dtype) && c10::isFloatingType(demand.dtype))
    hint = concat("--dtype ", wanted, " casts it, which changes its numbers.");
  return {ExitCode::BadInput,
          Problem{concat("input ", name, " is ", dtype_name(dtype), ", but ", demand.op, " needs ", wanted), hint,
                  demand.where}};
}

c10::ScalarType fitting_dtype(const std::string& name, c10::ScalarType dtype, const TensorHint& hint,
                              const Subject& subject, Arguments& arguments) {
  const std::string where = hint.demand ? hint.demand->where : "";
  const auto expected = hint.dtype && c10::isFloatingType(*hint.dtype) ? hint.dtype : main_dtype(subject.weights());
  if (dtype == at::kDouble && expected == at::kFloat && (!hint.demand || hint.demand->dtype == at::kFloat)) {
    arguments.findings.push_back(
        {.kind = "input_narrowed",
         .severity = Severity::Warning,
         .message = concat("input ", name, " is float64, and was narrowed to the model's float32"),
         .where = where,
         .hint = "float64 is NumPy's default; save it with .astype(\"float32\")."});
    return at::kFloat;
  }
  // Embeddings take int32 as well.
  if (!hint.demand || hint.demand->dtype == dtype || (hint.embedding_rows && dtype == at::kInt)) return dtype;

  const c10::ScalarType wanted = hint.demand->dtype;
  const bool exact = widens_exactly(dtype, wanted);
  if (exact || (!subject.job().dtype.empty() && c10::isFloatingType(dtype) && c10::isFloatingType(wanted))) {
    arguments.findings.push_back(
        {exact ? "input_widened" : "input_narrowed", exact ? Severity::Repaired : Severity::Warning,
         concat("input ", name, " is ", dtype_name(dtype), ", and was cast to the model's ", dtype_name(wanted)),
         where});
    return wanted;
  }
  if (!arguments.objection) arguments.objection = objection(name, dtype, *hint.demand);
  return dtype;
}

}  // namespace

void fit_input_dtypes(Arguments& arguments, const Subject& subject, const TensorMaker& maker) {
  const std::vector<c10::Argument> parameters = parameters_of(subject.schema());
  std::map<const void*, c10::ScalarType> targets;
  for (size_t i = 0; i < parameters.size(); ++i) {
    visit_leaves(arguments.values[i], parameters[i].name(), [&](const std::string& name, const c10::IValue& leaf) {
      if (!leaf.isTensor()) return;
      targets[leaf.internalToPointer()] =
          fitting_dtype(name, leaf.toTensor().scalar_type(), maker.hint(name), subject, arguments);
    });
  }
  arguments.values = map_tensors(
      arguments.values, [&](const at::Tensor& tensor) { return tensor.to(targets.at(tensor.unsafeGetTensorImpl())); });
}

}  // namespace mpsrun
