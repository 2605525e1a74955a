#include "commands/generate/setup.h"

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/text.h"
#include "base/wording.h"
#include "commands/first_steps.h"
#include "data/formats/json_file.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

constexpr const char* sample_prompt = "Once upon a time";
constexpr int64_t tokens_of_short_run = 32;

std::string whole_text(const TextParts& parts) {
  std::string text;
  for (std::string part; !(part = parts()).empty();) text += part;
  return text;
}

void refuse_other_flags(const Job& job) {
  const BatchOptions& batch = job.batch;
  const TextOptions& text = job.text;
  for (const auto& [flag, is_given, hint] : std::vector<std::tuple<const char*, bool, const char*>>{
           {"--max-tokens", text.max_tokens.has_value(), "A prompt is never cut. --max-new-tokens limits the answer."},
           {"--expect", !job.expect.empty() && !job.update, "--expect-answer names the text that must come out."},
           {"--top", job.top.has_value(), "--top-k limits the tokens that are sampled."},
           {"--labels", !job.labels.empty(), ""},
           {"--threshold", job.answer.threshold.has_value(), ""},
           {"--ignore-output", !job.comparison.ignored_outputs.empty(), "--once leaves the check out."},
           {"--text-input", !text.roles.empty(), ""},
           {"--pad-side", !text.pad_side.empty(), ""},
           {"--pad-id", text.pad_id.has_value(), ""},
           {"--carry-state", batch.carry_state, R"(A record's "messages" hold a conversation.)"},
           {"--chunk", batch.chunk.has_value(), ""},
           {"--output-dir", !batch.output_dir.empty(), "--results takes the answers, as JSON Lines or CSV."},
           {"--results FILE.npy", batch.needs_values, "--results takes the answers, as JSON Lines or CSV."},
           {"--batch-sizes", !job.bench.batch_sizes.empty(), "--prompt-lengths varies the prompt."},
           {"--trace", !job.bench.trace.empty(), ""}}) {
    if (is_given) throw Error(ExitCode::BadInput, concat(flag, " is not for a model that generates text"), hint);
  }
  require_known_outputs(job.comparison, {{"logits", {}}});
}

}  // namespace

GenerationSetup::GenerationSetup(const Job& job, LoadedModel& model, Context& context)
    : job_(job), file_(model), context_(context), language_model_(model, job.text.tokenizer) {
  context.enter(Stage::Inputs);
  refuse_other_flags(job);
  language_model_.require_suitable(job.generation);
  rules_ = rules_from(language_model_.settings(), job.generation, context.report.findings);
}

TokenIds GenerationSetup::ids_of_file(const std::string& path, const GenerationOptions& options) const {
  if (!is_named_like_conversation(path)) {
    const std::string text = whole_text(prose_in_file(path));
    return about(path, [&] { return language_model_.ids_of_text(text, options); });
  }
  const std::string text = read_file(path, ExitCode::BadInput);
  return about(path, [&] {
    Json json = parse_json_file(text, path);
    if (json.is_array() && json.size() == 1 && json.front().contains("messages")) json = Json(json.front());
    return language_model_.ids_of_conversation(
        read_conversation(json.contains("messages") ? json.at("messages") : json), options);
  });
}

TokenIds GenerationSetup::ids_of_flags(const GenerationOptions& options) const {
  if (job_.text.texts.size() + job_.inputs.size() > 1)
    throw Error(ExitCode::BadInput, "the model takes one prompt, from --text or from -i FILE",
                "mpsrun batch takes many. --system gives a system message.");
  if (job_.inputs.empty())
    return language_model_.ids_of_text(has_prompt() ? job_.text.texts.front() : sample_prompt, options);
  const std::string path = expand_home(job_.inputs.front()).string();
  std::error_code absent;
  if (!std::filesystem::exists(path, absent))
    throw Error(ExitCode::BadInput, concat("there is no file ", excerpt(path)),
                "-i names a text, or a conversation as .json. --text takes the prompt itself.");
  return ids_of_file(path, options);
}

TokenIds GenerationSetup::prompt_of_flags() const {
  TokenIds prompt = ids_of_flags(job_.generation);
  ValueInfo info{.name = "prompt", .shape = {{1, std::ssize(prompt)}}, .dtype = "int64"};
  info.source = job_.inputs.empty() ? "text" : job_.inputs.front();
  if (!has_prompt()) std::tie(info.source, info.detail) = std::pair("sample", sample_prompt);
  context_.report.inputs = {{info}};
  require_room(prompt, language_model_.form());
  return prompt;
}

TokenIds GenerationSetup::ids_of_item(const Item& item, const GenerationOptions& options) const {
  if (item.defect) throw Error(ExitCode::BadInput, *item.defect);
  if (item.is_whole_call) return ids_of_flags(options);
  if (!item.request_keys.empty())
    throw Error(ExitCode::BadInput, concat("it has the key '", item.request_keys.front(), "', which would be ignored"),
                R"(A record has "text" or "messages". Flags give the settings of all items.)");
  if (!item.messages.empty())
    return language_model_.ids_of_conversation(read_conversation(parse_json(item.messages)), options);
  if (item.row || !item.record.empty() || item.texts.size() + item.text_files.size() > 1)
    throw Error(ExitCode::BadInput, "the model takes one text, or a conversation",
                R"(A record has "text" or "messages". For a table, --text-column names the prompt.)");
  if (!item.texts.empty()) return language_model_.ids_of_text(item.texts.front(), options);
  if (!item.text_files.empty())
    return language_model_.ids_of_text(whole_text(parts_of_file(item.text_files.front())), options);
  return ids_of_file(item.path, options);
}

GenerationRules GenerationSetup::short_rules() const {
  GenerationRules rules = rules_;
  rules.max_new_tokens = rules.max_new_tokens.value_or(tokens_of_short_run);
  return rules;
}

BackendOptions GenerationSetup::backend_options() const {
  return {.session = session_options(job_),
          .chooses_engine = job_.engine.empty(),
          .announce = [&context = context_](const Device& device) { context.report.engine = device.engine(); }};
}

std::unique_ptr<Generator> GenerationSetup::make_generator(const SharedDevice& device, const BackendOptions& options,
                                                           const GenerationRules& rules) {
  if (!frozen_) {
    // Also under --optimize off: unfrozen, each weight could be a cache, and be written to.
    const FrozenModel frozen = freeze_model(file_, std::nullopt, cpu_device(), Optimization::Auto, context_);
    context_.add_new(frozen.findings);
    if (context_.report.timings) context_.report.timings->optimize_ms = frozen.freeze_ms;
    frozen_ = frozen.program;
  }
  const double start_ms = now_milliseconds();
  auto generator = std::make_unique<Generator>(language_model_, *frozen_, device, options, rules, context_);
  std::optional<Timings>& timings = context_.report.timings;
  if (timings && !timings->move_ms && device->is_timed()) timings->move_ms = now_milliseconds() - start_ms;
  return generator;
}

void GenerationSetup::report_on(Generator& generator, const std::function<void()>& work) const {
  const auto tell = [&] {
    context_.add_new(generator.take_findings());
    context_.report.repair_flags = generator.backend().repair_flags();
  };
  try {
    work();
  } catch (const Error&) {
    tell();
    throw;
  }
  tell();
}

Generated GenerationSetup::generate_reported(Generator& generator, const GenerationRequest& request) const {
  Report& report = context_.report;
  report.generation = {.prompt_tokens = std::ssize(request.prompt), .prompt_ids = request.prompt};
  Generated generated;
  try {
    report_on(generator, [&] { generated = generator.generate(request); });
  } catch (const Error&) {
    if (generator.comparison().status == Status::Mismatch) report.comparison = generator.comparison();
    throw;
  }
  report.comparison = generator.comparison();
  report.answer = {.text = generated.answer.text, .token_ids = generated.answer.token_ids};
  generated.about.prompt_ids = request.prompt;
  report.generation = generated.about;
  PlanInfo& plan = report.optimization.emplace(generator.backend().decoder().plan_info());
  plan.seconds = generated.about.compile_ms.value_or(0) / 1000;
  return generated;
}

bool is_named_like_conversation(const std::string& path) {
  return lowercase(path).ends_with(".json") || is_named_json_lines(path);
}

ItemResult result_of(const Item& item, const Generated& generated) {
  const TaskAnswer answer{.text = generated.answer.text, .token_ids = generated.answer.token_ids};
  return {.index = item.index,
          .line = concat(R"({"id":)", item.id, R"(,"answer":)", to_json_line(answer), R"(,"generation":)",
                         to_json_line(generated.about), '}'),
          .checked = generated.about.checked_tokens > 0};
}

}  // namespace mpsrun
