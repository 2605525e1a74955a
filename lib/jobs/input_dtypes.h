// Checks the dtypes of the inputs against the model's.
#pragma once

#include "jobs/arguments.h"
#include "values/tensor_spec.h"

namespace mpsrun {

// Widens what loses nothing, narrows float64 for a float32 model, and objects to the rest.
void fit_input_dtypes(Arguments& arguments, const Subject& subject, const TensorMaker& maker);

}  // namespace mpsrun
