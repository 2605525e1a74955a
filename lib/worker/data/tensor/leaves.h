// A result as a flat list of named tensors and plain values.
#pragma once

#include <ATen/core/ivalue.h>

#include <string>
#include <vector>

#include "data/tensor/nested.h"
#include "protocol/report.h"

namespace mpsrun {

// Tensors become dense copies on the CPU, so that no later call can change them. Names are unique.
Leaves leaves_of(const c10::IValue& value, const std::string& name = "output");

// Shape and dtype, or type and value.
ValueInfo describe_shape_and_dtype(const std::string& name, const c10::IValue& value);

// The same for each leaf, with a small tensor's values or a large one's range.
std::vector<ValueInfo> describe_contents(const Leaves& leaves);

// For the values of two leaves. NaN is not identical to itself.
bool are_identical(const c10::IValue& a, const c10::IValue& b);

}  // namespace mpsrun
