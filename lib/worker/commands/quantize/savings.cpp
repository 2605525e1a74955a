#include "commands/quantize/savings.h"

#include "base/text.h"
#include "data/tensor/dtype.h"
#include "protocol/codec.h"

namespace mpsrun {

void report_quantization(const LoadedModel& model, const Job& job, Context& context) {
  if (job.command != Command::Compare) {
    context.report.quantization = model.parse_extra_file(quantization_file, [](std::string_view text) {
      Quantization stored = quantization_from_json(text);
      stored.is_stored = true;
      return std::optional(stored);
    });
  }
  add_quantized_weights(model, job, context);
  if (job.quantize.empty() || !model.quantized_weights().empty()) return;
  context.add(
      {{.kind = FindingKind::UnusedFlag,
        .severity = Severity::Warning,
        .message = concat("--quantize finds no floating weight to round in ", job.model),
        .hint = "It takes those of linear layers and embeddings that have 4,096 values or more, and no other use."}});
}

void add_quantized_weights(const LoadedModel& program, const Job& job, Context& context) {
  if (job.command == Command::Compare) return;
  std::optional<Quantization>& all = context.report.quantization;
  for (const QuantizedWeight& weight : program.quantized_weights()) {
    if (!all || all->is_stored) all = {job.quantize};
    ++(weight.packed.bits == 4 ? all->weights_in_4_bits : all->weights_in_8_bits);
    all->bytes_before += static_cast<int64_t>(weight.bytes_before);
    all->bytes_after += static_cast<int64_t>(weight.packed.bytes(parse_dtype(job.dtype)));
  }
}

bool has_cost_to_report(const Context& context) {
  return context.report.quantization && !context.report.quantization->is_stored;
}

}  // namespace mpsrun
