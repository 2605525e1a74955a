// Reports the weights that --quantize has changed, now or when the file was written.
#pragma once

#include "commands/context.h"
#include "graph/import/loaded_model.h"

namespace mpsrun {

inline constexpr const char* quantization_file = "mpsrun_quantization.json";

void report_quantization(const LoadedModel& model, const Job& job, Context& context);

// For a further program of the same file.
void add_quantized_weights(const LoadedModel& program, const Job& job, Context& context);

// Whether this command has rounded weights, and is to tell what that costs. `compare` does so in its own way.
bool has_cost_to_report(const Context& context);

}  // namespace mpsrun
