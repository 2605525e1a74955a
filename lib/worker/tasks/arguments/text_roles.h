// Which parameter gets a text's ids, and which a mask, types, lengths or positions.
#pragma once

#include "data/inputs/tensor_hint.h"
#include "graph/import/loaded_model.h"

namespace mpsrun {

// From the --text-input flags, else from a standard name or the graph. A parameter of which these say nothing, or
// different things, gets no role. Throws BadInput for a malformed flag.
void add_text_roles(LoadedModel& model, const std::vector<std::string>& flags, TensorHints& hints);

// The file's sample for this parameter, with a row for each text. Only an export has one.
std::optional<at::Tensor> sample_rows(LoadedModel& model, const std::string& parameter);

// Whether it has values, and all are equal.
bool is_uniform(const at::Tensor& values);

}  // namespace mpsrun
