// Checks the dtypes of the inputs against the model's.
#pragma once

#include "data/inputs/tensor_spec.h"
#include "tasks/arguments/arguments.h"

namespace mpsrun {

// Widens what loses nothing, narrows float64 for a float32 model, and objects to the rest.
void fit_input_dtypes(Arguments& arguments, const LoadedModel& model, const TensorMaker& maker, bool may_narrow);

}  // namespace mpsrun
