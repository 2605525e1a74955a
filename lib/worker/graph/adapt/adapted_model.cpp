#include "graph/adapt/adapted_model.h"

#include "graph/adapt/support/probe.h"
#include "graph/adapt/support/static_check.h"

namespace mpsrun {

Stack AdaptedModel::cast_inputs(Stack others) const {
  for (const DtypeCast& cast : casts) others = retyped(others, cast);
  return others;
}

bool AdaptedModel::suits(const Stack& others) const {
  const Stack cast = cast_inputs(others);
  if (!foresees_refusal(program, cast, *device)) return true;
  return std::ranges::includes(constraints.on_host, probe_support(program, cast, *device).constraints.on_host);
}

}  // namespace mpsrun
