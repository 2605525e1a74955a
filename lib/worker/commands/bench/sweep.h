// One call at other batch sizes.
#pragma once

#include "session/reference.h"

namespace mpsrun {

// The first dimension of the first input that has one.
int64_t batch_size_of(const Stack& inputs);

// The rows of every input with that first dimension, repeated or cut to `size`.
Stack with_batch_size(const Stack& inputs, int64_t size);

// Whether any output has as many more rows as the inputs have. A trace can bake in its batch size and not fail.
bool outputs_follow(const Leaves& before, int64_t size_before, const Leaves& after, int64_t size_after);

// For each GPU and dtype, the smallest batch size from which it beats the CPU beyond noise, transfers included.
std::vector<Crossover> crossovers_of(const std::vector<BenchCase>& cases);

}  // namespace mpsrun
