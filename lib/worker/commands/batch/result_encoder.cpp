#include "commands/batch/result_encoder.h"

#include "base/escaping.h"
#include "base/text.h"
#include "commands/batch/item_files.h"
#include "commands/batch/joining.h"
#include "commands/options.h"
#include "data/formats/json_values.h"
#include "protocol/answer_files.h"
#include "protocol/codec.h"
#include "tasks/media_output.h"

namespace mpsrun {
namespace {

// The zeros after a recording's end give frames too.
Prepared as_fed(const BoundItem& bound, std::optional<int64_t> chunk) {
  Prepared fed = bound.arguments.prepared;
  if (!chunk || !fed.has_recording) return fed;
  const int64_t samples = *chunk * std::ssize(pieces_of(bound, chunk));
  fed.recording_seconds = static_cast<double>(samples) / static_cast<double>(fed.sample_rate);
  return fed;
}

}  // namespace

ResultEncoder::ResultEncoder(LoadedModel& model, const Job& job, const Progress& progress)
    : job_(job),
      answerer_(model, answer_request(job), progress),
      media_(media_output(model, job.preprocessing, job.output_rate)) {}

Findings ResultEncoder::findings() const {
  Findings findings = answerer_.findings();
  if (answerer_.answers_with_picture() && job_.batch.output_dir.empty() && !job_.batch.needs_values) {
    findings.push_back({.kind = FindingKind::PictureNotSaved,
                        .severity = Severity::Warning,
                        .message = "each answer is a picture, and none is saved",
                        .hint = "--output-dir DIR saves them."});
  }
  return findings;
}

std::string ResultEncoder::ending() const {
  const bool is_usual = job_.batch.output_format.empty();
  return is_usual && answerer_.answers_with_picture() ? ".png" : '.' + job_.batch.format_of_tensors();
}

bool ResultEncoder::saves_tensors() const { return !job_.batch.output_dir.empty() && !is_named_like_answer(ending()); }

bool ResultEncoder::draws(const Answered& answered) const {
  return answered.draw && !job_.batch.output_dir.empty() && (ending() == ".png" || ending() == ".jpg");
}

bool ResultEncoder::keeps_values(const Leaf& leaf, const Answered& answered, bool is_ranked) const {
  const BatchOptions& options = job_.batch;
  if (options.needs_values) return options.array_output.empty() || names_output(options.array_output, leaf.name);
  // The logits behind an answer are many, and of little use. A reranker has only one.
  const bool answer_is_enough =
      answered.answer && leaf.value.toTensor().numel() != 1 && (answerer_.has_stated_task() || options.no_values);
  const bool is_zero_shot = !job_.text.classes.empty();
  return !answer_is_enough && !(is_ranked && (options.no_values || is_zero_shot));
}

// With the leaf's number, since two names may be alike once they are safe.
std::string ResultEncoder::save(const BoundItem& bound, const Leaves& outputs, size_t index, const Answered& answered,
                                Findings& findings) const {
  const Leaf& leaf = outputs[index];
  MediaOutput media = for_inputs(bound.arguments.info, bound.arguments.prepared, media_);
  media.answer = answered.whole_answer();
  const std::string part = outputs.size() == 1 ? "" : concat('.', index, '-', safe_file_name(leaf.name));
  return save_for(bound.sent, job_.batch, part + ending(),
                  [&](const std::string& path) { return encode_outputs(path, {leaf}, media, findings); });
}

std::string ResultEncoder::describe_outputs(const BoundItem& bound, const Leaves& outputs, const Answered& answered,
                                            Findings& findings) const {
  std::vector<std::string> entries;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const c10::IValue& value = outputs[i].value;
    std::string entry = '{' + json_members(outputs[i]);
    const auto& top = answered.top[i];
    if (top) entry += R"(,"top":)" + to_json_line(*top);
    const bool is_empty_table = value.isTensor() && value.toTensor().numel() == 0 && job_.batch.output_format == "csv";
    if (value.isTensor() && saves_tensors() && !is_empty_table && !draws(answered)) {
      entry += R"(,"file":)" + json_string(save(bound, outputs, i, answered, findings));
    } else if (value.isTensor() && keeps_values(outputs[i], answered, top.has_value())) {
      entry += R"(,"values":)" + json_values(value.toTensor());
    }
    entries.push_back(entry + '}');
  }
  return join(entries, ",");
}

std::string ResultEncoder::line_of(const BoundItem& bound, Findings& findings) const {
  const Answered answered = bound.transcript ? Answered{decltype(Answered::top)(bound.outputs.size()), bound.transcript}
                                             : answerer_.answer(bound.outputs, as_fed(bound, job_.batch.chunk));
  Leaves outputs = bound.outputs;
  for (Leaf& leaf : outputs) {
    if (job_.batch.joins_chunks && job_.batch.chunk)
      leaf.value = join_pieces(leaf.value.toTensor(), bound, *job_.batch.chunk);
  }
  std::string line = R"({"id":)" + bound.sent.id;
  if (answered.answer) line += R"(,"answer":)" + to_json_line(*answered.answer);
  if (draws(answered)) {
    const auto draw = [&](const std::string& path) { return encode_image(output_format_of(path), answered.draw()); };
    line += R"(,"picture":)" + json_string(save_for(bound.sent, job_.batch, ending(), draw));
  }
  if (is_named_like_answer(ending())) {
    const auto encode = [&](const std::string& path) {
      return encode_answer(path, answered.whole_answer().value_or(TaskAnswer()));
    };
    line += R"(,"file":)" + json_string(save_for(bound.sent, job_.batch, ending(), encode));
  }
  line += R"(,"outputs":[)" + describe_outputs(bound, outputs, answered, findings) + ']';
  if (!bound.warnings.empty()) line += R"(,"findings":)" + to_json_line(bound.warnings);
  return line + '}';
}

ItemResult ResultEncoder::answer(const BoundItem& bound, Findings& findings) const {
  ItemResult answer;
  try {
    answer =
        bound.error ? failed_result(bound.sent, *bound.error) : ItemResult{bound.sent.index, line_of(bound, findings)};
  } catch (const Error& error) {
    if (error.code() == ExitCode::CannotWrite) throw;
    answer = failed_result(bound.sent, error);
  }
  answer.checked = bound.checked;
  answer.worker_has_grown = bound.worker_has_grown;
  return answer;
}

}  // namespace mpsrun
