// The key of every field and the name of every enumerator. One list serves writing and reading.
#pragma once

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "protocol/event.h"
#include "protocol/job.h"

namespace mpsrun {

// NOLINTBEGIN(modernize-avoid-c-arrays,modernize-type-traits)
NLOHMANN_JSON_SERIALIZE_ENUM(Severity, {{Severity::Note, "note"},
                                        {Severity::Repaired, "repaired"},
                                        {Severity::Warning, "warning"},
                                        {Severity::Error, "error"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Status, {{Status::Match, "match"},
                                      {Status::Mismatch, "mismatch"},
                                      {Status::Random, "random"},
                                      {Status::Skipped, "skipped"}})
NLOHMANN_JSON_SERIALIZE_ENUM(Baseline, {{Baseline::Cpu, "cpu"}, {Baseline::Expected, "expected"}})
NLOHMANN_JSON_SERIALIZE_ENUM(CaseStatus, {{CaseStatus::Passed, "passed"},
                                          {CaseStatus::Failed, "failed"},
                                          {CaseStatus::Skipped, "skipped"}})
// NOLINTEND(modernize-avoid-c-arrays,modernize-type-traits)

inline void to_json(Json& json, FindingKind kind) { json = name_of(kind); }

// Only a baseline can come from a later release, and its findings are not looked at.
inline void from_json(const Json& json, FindingKind& kind) {
  kind = finding_kind_named(json.get<std::string>()).value_or(FindingKind());
}

// Matches Record and const Record.
template <class T, class Record>
concept Is = std::is_same_v<std::remove_const_t<T>, Record>;

void fields(Is<ToleranceOverride> auto& tolerance, auto&& field) {
  field("output", tolerance.output);
  field("value", tolerance.value);
}

void fields(Is<ComparisonOptions> auto& options, auto&& field) {
  field("atol", options.atol);
  field("rtol", options.rtol);
  field("ignored_outputs", options.ignored_outputs);
}

void fields(Is<TextOptions> auto& options, auto&& field) {
  field("texts", options.texts);
  field("tokenizer", options.tokenizer);
  field("max_tokens", options.max_tokens);
  field("roles", options.roles);
  field("pad_side", options.pad_side);
  field("pad_id", options.pad_id);
  field("prompt", options.prompt);
  field("prefix", options.prefix);
  field("classes", options.classes);
  field("class_template", options.class_template);
  field("multi_label", options.multi_label);
  field("files_are_texts", options.files_are_texts);
  field("is_shared", options.is_shared);
  field("items_are_texts", options.items_are_texts);
}

void fields(Is<AnswerOptions> auto& options, auto&& field) {
  field("task", options.task);
  field("threshold", options.threshold);
  field("needs_cues", options.needs_cues);
  field("needs_text", options.needs_text);
}

void fields(Is<GenerationOptions> auto& options, auto&& field) {
  field("system", options.system);
  field("raw", options.raw);
  field("special_tokens", options.special_tokens);
  field("max_new_tokens", options.max_new_tokens);
  field("stops", options.stops);
  field("temperature", options.temperature);
  field("top_k", options.top_k);
  field("top_p", options.top_p);
  field("min_p", options.min_p);
  field("repetition_penalty", options.repetition_penalty);
  field("beams", options.beams);
  field("language", options.language);
  field("translates", options.translates);
}

void fields(Is<TimingOptions> auto& options, auto&& field) {
  field("warmup", options.warmup);
  field("iterations", options.iterations);
}

void fields(Is<StepChoice> auto& choice, auto&& field) {
  field("with", choice.with);
  field("without", choice.without);
}

void fields(Is<Workarounds> auto& workarounds, auto&& field) {
  field("contiguous_ops", workarounds.contiguous_ops);
  field("float32_ops", workarounds.float32_ops);
  field("cpu_ops", workarounds.cpu_ops);
}

void fields(Is<BatchOptions> auto& record, auto&& field) {
  field("size", record.size);
  field("carry_state", record.carry_state);
  field("chunk", record.chunk);
  field("check_every", record.check_every);
  field("output_dir", record.output_dir);
  field("output_format", record.output_format);
  field("no_values", record.no_values);
  field("joins_chunks", record.joins_chunks);
  field("pads", record.pads);
  field("needs_values", record.needs_values);
  field("array_output", record.array_output);
}

void fields(Is<BenchOptions> auto& record, auto&& field) {
  field("devices", record.devices);
  field("engines", record.engines);
  field("dtypes", record.dtypes);
  field("batch_sizes", record.batch_sizes);
  field("prompt_lengths", record.prompt_lengths);
  field("rounds", record.rounds);
  field("profile", record.profile);
  field("trace", record.trace);
}

void fields(Is<Problem> auto& problem, auto&& field) {
  field("message", problem.message);
  field("hint", problem.hint);
  field("where", problem.where);
  field("fails_on_cpu", problem.fails_on_cpu);
}

void fields(Is<Variable> auto& record, auto&& field) {
  field("name", record.name);
  field("value", record.value);
}

void fields(Is<Disagreement> auto& record, auto&& field) {
  field("kind", record.kind);
  field("check", record.check);
  field("dtype", record.dtype);
  field("layout", record.layout);
  field("message", record.message);
}

void fields(Is<ModelCheck> auto& record, auto&& field) {
  field("family", record.family);
  field("steps", record.steps);
  field("device_ms", record.device_ms);
  field("cpu_ms", record.cpu_ms);
}

void fields(Is<SelfTest> auto& record, auto&& field) {
  field("checks", record.checks);
  field("agreed", record.agreed);
  field("refused", record.refused);
  field("disagreements", record.disagreements);
  field("models", record.models);
  field("running", record.running);
}

void fields(Is<FaultProbe> auto& record, auto&& field) {
  field("op", record.op);
  field("source", record.source);
  field("result", record.result);
  field("avoided", record.avoided);
}

void fields(Is<DeviceHealth> auto& record, auto&& field) {
  field("type", record.type);
  field("name", record.name);
  field("emulated", record.emulated);
  field("usable", record.usable);
  field("dtypes", record.dtypes);
  field("memory_bytes", record.memory_bytes);
  field("probes", record.probes);
  field("self_test", record.self_test);
  field("mlx_version", record.mlx_version);
  field("error", record.error);
}

void fields(Is<Health> auto& record, auto&& field) {
  field("memory_bytes", record.memory_bytes);
  field("rosetta", record.rosetta);
  field("gpus", record.gpus);
  field("variables", record.variables);
  field("devices", record.devices);
  field("mlx", record.mlx);
}

void fields(Is<Job> auto& job, auto&& field) {
  field("command", job.command);
  field("model", job.model);
  field("model_copy", job.model_copy);
  field("device", job.device);
  field("engine", job.engine);
  field("macos", job.macos);
  field("libraries", job.libraries);
  field("method", job.method);
  field("calls", job.calls);
  field("inputs", job.inputs);
  field("seed", job.seed);
  field("dtype", job.dtype);
  field("quantize", job.quantize);
  field("float64", job.float64);
  field("fallback", job.fallback);
  field("workarounds", job.workarounds);
  field("repair", job.repair);
  field("optimize", job.optimize);
  field("strict", job.strict);
  field("once", job.once);
  field("reference_only", job.reference_only);
  field("output", job.output);
  field("expect", job.expect);
  field("repro", job.repro);
  field("rewriter", job.rewriter);
  field("preprocessing", job.preprocessing);
  field("labels", job.labels);
  field("top", job.top);
  field("text", job.text);
  field("answer", job.answer);
  field("generation", job.generation);
  field("compared", job.compared);
  field("output_rate", job.output_rate);
  field("batch", job.batch);
  field("bench", job.bench);
  field("directory", job.directory);
  field("allow_file_access", job.allow_file_access);
  field("limits", job.limits);
  field("untimed", job.untimed);
  field("in_suite", job.in_suite);
  field("update", job.update);
  field("self_test", job.self_test);
  field("tune_seconds", job.tune_seconds);
  field("portable", job.portable);
  field("steps", job.steps);
  field("without_plans", job.without_plans);
  field("comparison", job.comparison);
  field("timing", job.timing);
  field("inspect_runs", job.inspect_runs);
  field("inspect_code", job.inspect_code);
  field("threads", job.threads);
  field("timeout_seconds", job.timeout_seconds);
}

void fields(Is<ModelInfo> auto& model, auto&& field) {
  field("path", model.path);
  field("method", model.method);
  field("signature", model.signature);
  field("hash", model.hash);
}

void fields(Is<DeviceInfo> auto& device, auto&& field) {
  field("type", device.type);
  field("name", device.name);
  field("emulated", device.emulated);
}

void fields(Is<EngineInfo> auto& engine, auto&& field) {
  field("name", engine.name);
  field("version", engine.version);
}

void fields(Is<RankedClass> auto& record, auto&& field) {
  field("row", record.row);
  field("index", record.index);
  field("label", record.label);
  field("probability", record.probability);
}

void fields(Is<ValueInfo> auto& info, auto&& field) {
  field("name", info.name);
  field("shape", info.shape);
  field("dtype", info.dtype);
  field("type", info.type);
  field("value", info.value);
  field("source", info.source);
  field("detail", info.detail);
  field("preview", info.preview);
  field("min", info.min);
  field("mean", info.mean);
  field("max", info.max);
  field("sample_rate", info.sample_rate);
  field("top", info.top);
}

void fields(Is<Finding> auto& finding, auto&& field) {
  field("kind", finding.kind);
  field("severity", finding.severity);
  field("op", finding.op);
  field("where", finding.where);
  field("message", finding.message);
  field("hint", finding.hint);
  field("time_share", finding.time_share);
  field("cpu_time_share", finding.cpu_time_share);
}

void fields(Is<LeafComparison> auto& leaf, auto&& field) {
  field("name", leaf.name);
  field("against", leaf.against);
  field("status", leaf.status);
  field("message", leaf.message);
  field("differing", leaf.differing);
  field("max_abs_error", leaf.max_abs_error);
  field("scale", leaf.scale);
  field("atol", leaf.atol);
  field("rtol", leaf.rtol);
  field("passing_atol", leaf.passing_atol);
}

void fields(Is<Comparison> auto& comparison, auto&& field) {
  field("status", comparison.status);
  field("precision", comparison.precision);
  field("outputs", comparison.outputs);
  field("kernels_checked", comparison.kernels_checked);
}

void fields(Is<Latency> auto& latency, auto&& field) {
  field("median_ms", latency.median_ms);
  field("min_ms", latency.min_ms);
  field("p10_ms", latency.p10_ms);
  field("p90_ms", latency.p90_ms);
  field("p99_ms", latency.p99_ms);
  field("iterations", latency.iterations);
  field("warmup", latency.warmup);
}

void fields(Is<MachineInfo> auto& record, auto&& field) {
  field("chip", record.chip);
  field("os", record.os);
  field("threads", record.threads);
  field("peak_memory_bytes", record.peak_memory_bytes);
}

void fields(Is<Candidate> auto& record, auto&& field) {
  field("steps", record.steps);
  field("median_ms", record.median_ms);
  field("dropped", record.dropped);
}

void fields(Is<PlanInfo> auto& record, auto&& field) {
  field("steps", record.steps);
  field("operators_before", record.operators_before);
  field("operators_after", record.operators_after);
  field("kernels_before", record.kernels_before);
  field("kernels_after", record.kernels_after);
  field("regions", record.regions);
  field("transferred_bytes", record.transferred_bytes);
  field("copied_state_bytes", record.copied_state_bytes);
  field("candidates", record.candidates);
  field("seconds", record.seconds);
  field("flags", record.flags);
}

void fields(Is<PlanUse> auto& record, auto&& field) {
  field("inputs", record.inputs);
  field("served", record.served);
  field("refused", record.refused);
}

void fields(Is<Ratio> auto& record, auto&& field) {
  field("value", record.value);
  field("low", record.low);
  field("high", record.high);
}

void fields(Is<BenchCase> auto& record, auto&& field) {
  field("device", record.device);
  field("engine", record.engine);
  field("dtype", record.dtype);
  field("batch_size", record.batch_size);
  field("latency", record.latency);
  field("items_per_second", record.items_per_second);
  field("transfer_ms", record.transfer_ms);
  field("peak_tensor_bytes", record.peak_tensor_bytes);
  field("speedup", record.speedup);
  field("speedup_with_transfer", record.speedup_with_transfer);
  field("time_over_baseline", record.time_over_baseline);
  field("round_medians_ms", record.round_medians_ms);
  field("percentiles_ms", record.percentiles_ms);
  field("optimization", record.optimization);
  field("prompt_tokens", record.prompt_tokens);
  field("first_token_ms", record.first_token_ms);
  field("tokens_per_second", record.tokens_per_second);
  field("error", record.error);
}

void fields(Is<Crossover> auto& record, auto&& field) {
  field("device", record.device);
  field("engine", record.engine);
  field("dtype", record.dtype);
  field("batch_size", record.batch_size);
}

void fields(Is<ProfileRow> auto& record, auto&& field) {
  field("name", record.name);
  field("role", record.role);
  field("cpu_calls", record.cpu_calls);
  field("device_calls", record.device_calls);
  field("cpu_ms", record.cpu_ms);
  field("device_ms", record.device_ms);
}

void fields(Is<Profile> auto& record, auto&& field) {
  field("operators", record.operators);
  field("modules", record.modules);
}

void fields(Is<Benchmark> auto& record, auto&& field) {
  field("cases", record.cases);
  field("crossovers", record.crossovers);
  field("profile", record.profile);
}

void fields(Is<Timings> auto& timings, auto&& field) {
  field("load_ms", timings.load_ms);
  field("optimize_ms", timings.optimize_ms);
  field("move_ms", timings.move_ms);
  field("first_call_ms", timings.first_call_ms);
  field("transfer_ms", timings.transfer_ms);
  field("device", timings.device);
  field("cpu", timings.cpu);
  field("cpu_threads", timings.cpu_threads);
  field("speedup", timings.speedup);
  field("speedup_with_transfer", timings.speedup_with_transfer);
}

void fields(Is<TensorLayout> auto& layout, auto&& field) {
  field("shape", layout.shape);
  field("strides", layout.strides);
  field("offset", layout.offset);
  field("dtype", layout.dtype);
}

void fields(Is<Divergence> auto& divergence, auto&& field) {
  field("kind", divergence.kind);
  field("op", divergence.op);
  field("where", divergence.where);
  field("module", divergence.module);
  field("message", divergence.message);
  field("inputs", divergence.inputs);
  field("outputs", divergence.outputs);
  field("max_abs_error", divergence.max_abs_error);
  field("token", divergence.token);
}

void fields(Is<CheckResult> auto& check, auto&& field) {
  field("ran", check.ran);
  field("run_works", check.run_works);
  field("plain_works", check.plain_works);
  field("macos", check.macos);
  field("plain_move", check.plain_move);
  field("run_works_with", check.run_works_with);
}

void fields(Is<MethodInfo> auto& method, auto&& field) {
  field("name", method.name);
  field("signature", method.signature);
  field("returns", method.returns);
}

void fields(Is<WeightTotal> auto& total, auto&& field) {
  field("dtype", total.dtype);
  field("tensors", total.tensors);
  field("elements", total.elements);
  field("bytes", total.bytes);
}

void fields(Is<OperatorCount> auto& entry, auto&& field) {
  field("op", entry.op);
  field("count", entry.count);
  field("on_mps", entry.on_mps);
}

void fields(Is<ExtraFile> auto& file, auto&& field) {
  field("name", file.name);
  field("bytes", file.bytes);
}

void fields(Is<ModuleInfo> auto& module, auto&& field) {
  field("path", module.path);
  field("type", module.type);
  field("parameters", module.parameters);
}

void fields(Is<AcceptedSize> auto& size, auto&& field) {
  field("min", size.min);
  field("max", size.max);
  field("step", size.step);
  field("equals", size.equals);
}

void fields(Is<AcceptedInput> auto& input, auto&& field) {
  field("name", input.name);
  field("dtype", input.dtype);
  field("sizes", input.sizes);
  field("value", input.value);
}

void fields(Is<Inspection> auto& inspection, auto&& field) {
  field("format", inspection.format);
  field("exported_with", inspection.exported_with);
  field("file_bytes", inspection.file_bytes);
  field("saved_on", inspection.saved_on);
  field("saved_in_training_mode", inspection.saved_in_training_mode);
  field("parameters", inspection.parameters);
  field("methods", inspection.methods);
  field("weights", inspection.weights);
  field("operators", inspection.operators);
  field("state", inspection.state);
  field("extra_files", inspection.extra_files);
  field("modules", inspection.modules);
  field("accepts", inspection.accepts);
  field("conditions", inspection.conditions);
  field("missing_operators", inspection.missing_operators);
  field("code", inspection.code);
}

void fields(Is<BatchSummary> auto& record, auto&& field) {
  field("items", record.items);
  field("failed", record.failed);
  field("resumed", record.resumed);
  field("checked", record.checked);
  field("seconds", record.seconds);
  field("results", record.results);
}

void fields(Is<Detection> auto& record, auto&& field) {
  field("label", record.label);
  field("index", record.index);
  field("score", record.score);
  field("box", record.box);
}

void fields(Is<Segment> auto& record, auto&& field) {
  field("label", record.label);
  field("index", record.index);
  field("share", record.share);
}

void fields(Is<Entity> auto& record, auto&& field) {
  field("label", record.label);
  field("score", record.score);
  field("start", record.start);
  field("end", record.end);
  field("text", record.text);
}

void fields(Is<PictureSize> auto& record, auto&& field) {
  field("height", record.height);
  field("width", record.width);
}

void fields(Is<DepthRange> auto& record, auto&& field) {
  field("min", record.min);
  field("max", record.max);
}

void fields(Is<Cue> auto& record, auto&& field) {
  field("start", record.start);
  field("end", record.end);
  field("text", record.text);
}

void fields(Is<WordErrors> auto& record, auto&& field) {
  field("errors", record.errors);
  field("words", record.words);
}

void fields(Is<TaskAnswer> auto& record, auto&& field) {
  field("text", record.text);
  field("token_ids", record.token_ids);
  field("cues", record.cues);
  field("language", record.language);
  field("detections", record.detections);
  field("segments", record.segments);
  field("entities", record.entities);
  field("labels", record.labels);
  field("score", record.score);
  field("start", record.start);
  field("end", record.end);
  field("picture", record.picture);
  field("depth", record.depth);
}

void fields(Is<AnswerPiece> auto& record, auto&& field) {
  field("text", record.text);
  field("token_ids", record.token_ids);
  field("cues", record.cues);
  field("seconds_done", record.seconds_done);
  field("recording_seconds", record.recording_seconds);
}

void fields(Is<Generation> auto& record, auto&& field) {
  field("prompt_tokens", record.prompt_tokens);
  field("new_tokens", record.new_tokens);
  field("finish_reason", record.finish_reason);
  field("ended_by", record.ended_by);
  field("checked_tokens", record.checked_tokens);
  field("first_token_ms", record.first_token_ms);
  field("tokens_per_second", record.tokens_per_second);
  field("compile_ms", record.compile_ms);
  field("peak_device_bytes", record.peak_device_bytes);
  field("cpu_first_token_ms", record.cpu_first_token_ms);
  field("cpu_tokens_per_second", record.cpu_tokens_per_second);
  field("prompt_ids", record.prompt_ids);
  field("recording_seconds", record.recording_seconds);
  field("transcription_ms", record.transcription_ms);
}

void fields(Is<OutputAgreement> auto& record, auto&& field) {
  field("name", record.name);
  field("max_abs_error", record.max_abs_error);
  field("min_cosine", record.min_cosine);
  field("rows", record.rows);
  field("rows_agreeing", record.rows_agreeing);
  field("top_agreement", record.top_agreement);
  field("worst_item", record.worst_item);
}

void fields(Is<PredictionSums> auto& record, auto&& field) {
  field("kl_divergence", record.kl_divergence);
  field("first_loss", record.first_loss);
  field("second_loss", record.second_loss);
  field("predicted_tokens", record.predicted_tokens);
}

void fields(Is<QuantizationCost> auto& record, auto&& field) {
  field("sample", record.sample);
  field("is_built_in", record.is_built_in);
  field("items", record.items);
  field("tokens", record.tokens);
  field("kl_divergence", record.kl_divergence);
  field("original_perplexity", record.original_perplexity);
  field("perplexity", record.perplexity);
  field("top_agreement", record.top_agreement);
  field("rank_agreement", record.rank_agreement);
  field("min_cosine", record.min_cosine);
  field("max_abs_error", record.max_abs_error);
}

void fields(Is<Quantization> auto& record, auto&& field) {
  field("scheme", record.scheme);
  field("is_stored", record.is_stored);
  field("weights_in_4_bits", record.weights_in_4_bits);
  field("weights_in_8_bits", record.weights_in_8_bits);
  field("bytes_before", record.bytes_before);
  field("bytes_after", record.bytes_after);
  field("cost", record.cost);
}

void fields(Is<ComparedModel> auto& record, auto&& field) {
  field("path", record.path);
  field("flags", record.flags);
  field("device", record.device);
  field("engine", record.engine);
  field("file_bytes", record.file_bytes);
  field("median_ms", record.median_ms);
  field("perplexity", record.perplexity);
  field("accuracy", record.accuracy);
}

void fields(Is<ModelComparison> auto& record, auto&& field) {
  field("models", record.models);
  field("outputs", record.outputs);
  field("speedup", record.speedup);
  field("kl_divergence", record.kl_divergence);
  field("word_errors", record.word_errors);
  field("word_error_rate", record.word_error_rate);
  field("labelled_items", record.labelled_items);
}

void fields(Is<Report> auto& report, auto&& field) {
  field("schema", report.schema);
  field("name", report.name);
  field("status", report.status);
  field("skip_reason", report.skip_reason);
  field("seconds", report.seconds);
  field("exit_code", report.exit_code);
  field("libtorch", report.libtorch);
  field("machine", report.machine);
  field("model", report.model);
  field("device", report.device);
  field("engine", report.engine);
  field("inputs", report.inputs);
  field("outputs", report.outputs);
  field("answer", report.answer);
  field("generation", report.generation);
  field("quantization", report.quantization);
  field("findings", report.findings);
  field("comparison", report.comparison);
  field("optimization", report.optimization);
  field("plans", report.plans);
  field("timings", report.timings);
  field("bench", report.bench);
  field("compare", report.compare);
  field("operators_checked", report.operators_checked);
  field("divergence", report.divergence);
  field("repair_flags", report.repair_flags);
  field("check", report.check);
  field("inspection", report.inspection);
  field("doctor", report.doctor);
  field("task", report.task);
  field("saved", report.saved);
  field("batch", report.batch);
  field("results", report.results);
  field("items", report.items);
  field("error", report.error);
}

void fields(Is<TableRow> auto& record, auto&& field) {
  field("header", record.header);
  field("cells", record.cells);
  field("line", record.line);
  field("separator", record.separator);
  field("decimal", record.decimal);
}

void fields(Is<Item> auto& record, auto&& field) {
  field("index", record.index);
  field("id", record.id);
  field("path", record.path);
  field("record", record.record);
  field("texts", record.texts);
  field("text_files", record.text_files);
  field("messages", record.messages);
  field("request_keys", record.request_keys);
  field("row", record.row);
  field("label", record.label);
  field("file_stem", record.file_stem);
  field("defect", record.defect);
  field("keeps_files", record.keeps_files);
  field("keeps_answer", record.keeps_answer);
  field("more_follows", record.more_follows);
  field("suspect", record.suspect);
  field("rebuilds_state", record.rebuilds_state);
  field("sets_columns", record.sets_columns);
  field("is_whole_call", record.is_whole_call);
}

void fields(Is<ItemResult> auto& record, auto&& field) {
  field("index", record.index);
  field("line", record.line);
  field("code", record.code);
  field("message", record.message);
  field("checked", record.checked);
  field("worker_has_grown", record.worker_has_grown);
}

void fields(Is<Order> auto& record, auto&& field) {
  field("job", record.job);
  field("item", record.item);
  field("interrupts", record.interrupts);
}

void fields(Is<Event> auto& event, auto&& field) {
  field("stage", event.stage);
  field("report", event.report);
  field("log", event.log);
  field("where", event.where);
  field("answer", event.answer);
  field("piece", event.piece);
}

template <class T>
concept Record = requires(T& record) { fields(record, [](const char*, auto&) {}); };

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

}  // namespace mpsrun
