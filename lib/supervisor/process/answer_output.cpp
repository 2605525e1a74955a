#include "process/answer_output.h"

#include "base/text.h"
#include "base/whole_file.h"
#include "protocol/answer_files.h"

namespace mpsrun {
namespace {

std::vector<std::string> top_labels_of(const ValueInfo& output) {
  std::vector<std::string> labels;
  std::optional<int64_t> row;
  for (const RankedClass& entry : output.top.value_or(std::vector<RankedClass>())) {
    if (labels.empty() || entry.row != row) labels.push_back(entry.label.empty() ? concat(entry.index) : entry.label);
    row = entry.row;
  }
  return labels;
}

std::string text_to_save(const std::string& path, const Report& report) {
  if (is_named_like_subtitles(path) || (report.answer && report.answer->text))
    return encode_answer(path, report.answer.value_or(TaskAnswer()));
  const std::vector<std::string> labels = answers_in(report);
  if (labels.empty())
    throw Error(ExitCode::BadInput, "the model gives neither a text nor a label",
                "Save its outputs as .json or .npz, or give it --labels.");
  return join(labels, "\n") + '\n';
}

void write_answer(const Job& job, const AnswerSink& sink, const AnswerPiece& streamed, Report& report) {
  if (job.output == "-") {
    const std::string text = text_to_save(job.output, report);
    if (sink) sink({text.substr(std::min(text.size(), streamed.text.size()))});
    return;
  }
  write_whole_file(std::filesystem::path(job.directory) / job.output,
                   is_text_output(job.output) ? text_to_save(job.output, report)
                                              : encode_generated(report.answer.value_or(TaskAnswer()),
                                                                 report.generation.value_or(Generation())));
  report.saved = job.output;
}

}  // namespace

bool is_text_output(const std::string& path) { return path == "-" || is_named_like_answer(path); }

std::vector<std::string> answers_in(const Report& report) {
  if (report.answer && report.answer->text) return {*report.answer->text};
  for (const ValueInfo& output : report.outputs.value_or(std::vector<ValueInfo>())) {
    if (output.top) return top_labels_of(output);
  }
  return {};
}

void save_answer(const Job& job, const AnswerSink& sink, const AnswerPiece& streamed, Report& report) {
  const bool is_ours = is_text_output(job.output) || (report.generation && !job.output.empty());
  // After a fault, a part of an answer must not replace a whole one.
  const bool was_stopped = report.exit_code == ExitCode::Interrupted || report.exit_code == ExitCode::Terminated ||
                           report.exit_code == ExitCode::TimedOut;
  if (!is_ours || (report.error && !(was_stopped && report.answer))) return;
  try {
    write_answer(job, sink, streamed, report);
  } catch (const Error& error) {
    if (!report.error) report.fail(error);
  }
}

}  // namespace mpsrun
