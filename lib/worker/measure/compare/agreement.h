// How near the outputs of two models are, for `compare`.
#pragma once

#include "data/tensor/nested.h"
#include "protocol/answer.h"

namespace mpsrun {

// Outputs are paired by name if both have the same names, and otherwise in order. Throws BadInput if they cannot be.
std::vector<OutputAgreement> measure_agreement(const Leaves& first, const Leaves& second);

// Their cosine tells only their sign.
std::vector<std::string> outputs_of_one_number(const Leaves& outputs);

}  // namespace mpsrun
