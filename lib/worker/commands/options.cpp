#include "commands/options.h"

#include "base/text.h"

namespace mpsrun {

bool writes_exported_program(const Job& job) {
  return job.command == Command::Fix && lowercase(job.output).ends_with(".pt2");
}

LoadOptions load_options(const Job& job) {
  static const std::map<std::string, int64_t> bits{{"", 0}, {"int8", 8}, {"int4", 4}};
  return {.path = job.model_copy.empty() ? job.model : job.model_copy,
          .name = job.model,
          .libraries = job.libraries,
          .method = job.method,
          .calls = job.calls,
          .seed = job.seed,
          .allows_file_access = job.allow_file_access,
          .quantized_bits = bits.at(job.quantize),
          .purpose = writes_exported_program(job) ? ModelSource::Purpose::Rewrite : ModelSource::Purpose::Run};
}

InputOptions input_options(const Job& job) {
  return {.inputs = job.inputs,
          .preprocessing = job.preprocessing,
          .text = job.text,
          .task = job.answer.task,
          .seed = job.seed,
          .has_dtype_flag = !job.dtype.empty() || job.command == Command::Compare,
          .window = job.batch.window,
          .is_stream = job.batch.chunk || job.batch.carry_state};
}

AnswerRequest answer_request(const Job& job) { return {job.labels, job.top, job.answer, job.text}; }

AdaptOptions adapt_options(const Job& job) {
  return {.dtype = job.dtype, .policy = {job.float64, job.fallback}, .workarounds = job.workarounds, .seed = job.seed};
}

TuningOptions tuning_options(const Job& job) {
  return {.level = job.without_plans ? Optimization::Off : job.optimize,
          .tune_seconds = job.tune_seconds,
          .portable = job.portable,
          .steps = job.steps,
          .seed = job.seed,
          .comparison = job.comparison};
}

Job without_prompt(Job job) {
  job.inputs.clear();
  job.text = {};
  return job;
}

SessionOptions session_options(const Job& job) {
  return {.adapt = adapt_options(job),
          .plans = tuning_options(job),
          .repair = job.repair,
          .serves_items = job.command == Command::Batch || job.command == Command::Compare};
}

}  // namespace mpsrun
