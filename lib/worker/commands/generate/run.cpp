#include <ATen/Parallel.h>

#include "base/text.h"
#include "base/whole_file.h"
#include "commands/generate/setup.h"
#include "commands/run/expectation.h"
#include "device/host.h"
#include "measure/diagnose/plain_move.h"
#include "protocol/answer_files.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

Generated generate_on_cpu(GenerationSetup& setup, Prompt prompt, int64_t new_tokens) {
  TokenIds& tokens = prompt.tokens;
  const int64_t excess = std::max<int64_t>(0, std::ssize(tokens) - setup.model().form().tokens_for_cpu());
  tokens.erase(tokens.begin(), tokens.begin() + excess);
  BackendOptions options{setup.backend_options().session};
  options.session.adapt = {};
  const SharedDevice cpu(SharedDevice(), &cpu_device());
  Generated generated =
      setup.make_generator(cpu, options, setup.rules().with_fixed_length(new_tokens))->generate({prompt});
  if (excess > 0) generated.about.first_token_ms.reset();
  return generated;
}

void report_cpu_speed(const Generated& on_cpu, Generation& about, Timings& timings) {
  about.cpu_first_token_ms = on_cpu.about.first_token_ms;
  about.cpu_tokens_per_second = on_cpu.about.tokens_per_second;
  timings.cpu_threads = at::get_num_threads();
  if (!on_cpu.step_ms.empty()) timings.cpu = latency_of(on_cpu.step_ms, 0);
}

// With the first piece of the prompt, and the source that the CPU gives.
void require_plain_move(const GenerationSetup& setup, LoadedModel& model, const Prompt& prompt, const Device& device,
                        Findings& findings) {
  const auto require_moving = [&](LoadedModel& program, const Stack& arguments) {
    if (const auto failure = try_plain_move(program, arguments, device, findings))
      throw strict_failure(program, *failure, device);
  };
  std::vector<at::Tensor> source;
  if (LoadedModel* encoder = setup.model().encoder()) {
    require_moving(*encoder, prompt.source->inputs);
    for (const Leaf& leaf : CpuReference(*encoder).run(prompt.source->inputs, 0).outputs)
      source.push_back(leaf.value.toTensor());
  }
  const DecoderForm& form = setup.model().form();
  const DecoderCall call = form.next_call(0, std::ssize(prompt.tokens), 0);
  require_moving(model, decoder_arguments(call, prompt.tokens, form.blank_caches(call.capacity), source));
}

void record(const TaskAnswer& answer, const std::string& path, Report& report) {
  if (lowercase(path).ends_with(".json")) {
    write_whole_file(path, encode_answer_as_json(answer));
    report.saved = path;
  } else {
    report.findings.push_back({.kind = FindingKind::NothingRecorded,
                               .message = "--update records a generated answer only in a .json file",
                               .hint = R"(A case names one in "expect", or demands a text with "expect-answer".)"});
  }
}

}  // namespace

void run_generation(const Job& job, const std::optional<Expected>& expected, const SharedDevice& device,
                    LoadedModel& model, Context& context) {
  Report& report = context.report;
  if (!job.output.empty() && !lowercase(job.output).ends_with(".json"))
    throw Error(ExitCode::BadInput, concat("a generated answer cannot be saved as ", job.output),
                "-o takes .txt, .json or -, and for a transcript .srt or .vtt.");
  if (expected && !expected->answer)
    throw Error(ExitCode::BadInput,
                concat("--expect takes a generated answer as -o FILE.json saves it, and ", job.expect, " holds none"),
                "--expect-answer names the text that must come out.");
  GenerationSetup setup(job, model, context);
  const Prompt prompt = setup.prompt_of_flags();
  if (job.reference_only) {
    generate_on_cpu(setup, prompt, 1);
    return;
  }
  report.generation = {.prompt_tokens = std::ssize(prompt.text_ids())};
  std::unique_ptr<Generator> generator =
      setup.make_fastest_generator(device, setup.has_prompt() ? setup.rules() : setup.short_rules());
  const Generated generated = setup.generate_reported(
      *generator, {.prompt = prompt,
                   .seed = job.seed,
                   .checks = job.once ? TokenChecks::None : TokenChecks::FirstTokens,
                   .take_piece = [&](const AnswerPiece& piece) { context.send({.piece = piece}); }});
  if (job.update) record(generated.as_answer(), job.expect, report);
  if (expected) require_same_answer(expected->answer, generated.as_answer(), job.expect);
  Timings timings = report.timings.value_or(Timings());
  if (!generated.step_ms.empty()) timings.device = latency_of(generated.step_ms, 0);
  report.timings = timings;

  const bool is_cpu = generator->backend().device().is_cpu();
  generator.reset();
  device->empty_caches();
  return_free_memory();
  if (job.strict) require_plain_move(setup, model, prompt, device->with_libtorch(), report.findings);
  if (job.once || job.untimed || !device->is_timed()) return;
  Generation about = generated.about;
  report_cpu_speed(is_cpu ? generated : generate_on_cpu(setup, prompt, tokens_timed_on_cpu), about, timings);
  if (!is_cpu && about.tokens_per_second && about.cpu_tokens_per_second)
    timings.speedup = timings.speedup_with_transfer = *about.tokens_per_second / *about.cpu_tokens_per_second;
  report.generation = about;
  report.timings = timings;
}

}  // namespace mpsrun
