#include "process/answer_output.h"

#include "base/text.h"
#include "base/whole_file.h"
#include "protocol/answer_files.h"
#include "protocol/answer_words.h"

namespace mpsrun {
namespace {

void write_answer(const Job& job, const AnswerSink& sink, const AnswerPiece& streamed, Report& report) {
  if (job.output == "-") {
    const std::string text = encode_answer(job.output, answer_in(report));
    if (sink) sink({text.substr(std::min(text.size(), streamed.text.size()))});
    return;
  }
  write_whole_file(std::filesystem::path(job.directory) / job.output,
                   is_text_output(job.output) ? encode_answer(job.output, answer_in(report))
                                              : encode_generated(report.answer.value_or(TaskAnswer()),
                                                                 report.generation.value_or(Generation())));
  report.saved = job.output;
}

}  // namespace

bool is_text_output(const std::string& path) { return path == "-" || is_named_like_answer(path); }

TaskAnswer answer_in(const Report& report) {
  TaskAnswer answer = report.answer.value_or(TaskAnswer());
  for (const ValueInfo& output : report.outputs.value_or(std::vector<ValueInfo>())) {
    if (output.top && !answer.labels && !answer.score) answer.labels = top_labels_of(*output.top);
  }
  return answer;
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
