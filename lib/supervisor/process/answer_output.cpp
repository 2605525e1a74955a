#include "process/answer_output.h"

#include "base/text.h"
#include "base/whole_file.h"
#include "protocol/codec.h"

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

std::string text_to_save(const Report& report) {
  const std::vector<std::string> answers = answers_in(report);
  if (answers.empty())
    throw Error(ExitCode::BadInput, "the model gives neither a text nor a label",
                "Save its outputs as .json or .npz, or give it --labels.");
  return join(answers, "\n") + (report.generation ? "" : "\n");
}

void write_answer(const Job& job, const AnswerSink& sink, Report& report) {
  if (job.output == "-") {
    if (!report.generation && sink) sink(text_to_save(report));
    return;
  }
  const std::string text =
      is_text_output(job.output)
          ? text_to_save(report)
          : concat(R"({"answer":)", to_json_line(report.answer.value_or(TaskAnswer())), R"(,"generation":)",
                   to_json_line(report.generation.value_or(Generation())), "}\n");
  write_whole_file(std::filesystem::path(job.directory) / job.output, text);
  report.saved = job.output;
}

}  // namespace

bool is_text_output(const std::string& path) { return path == "-" || lowercase(path).ends_with(".txt"); }

std::vector<std::string> answers_in(const Report& report) {
  if (report.answer && report.answer->text) return {*report.answer->text};
  for (const ValueInfo& output : report.outputs.value_or(std::vector<ValueInfo>())) {
    if (output.top) return top_labels_of(output);
  }
  return {};
}

void save_answer(const Job& job, const AnswerSink& sink, Report& report) {
  const bool is_ours = is_text_output(job.output) || (report.generation && !job.output.empty());
  // After a fault, a part of an answer must not replace a whole one.
  const bool was_stopped = report.exit_code == ExitCode::Interrupted || report.exit_code == ExitCode::Terminated ||
                           report.exit_code == ExitCode::TimedOut;
  if (!is_ours || (report.error && !(was_stopped && report.answer))) return;
  try {
    write_answer(job, sink, report);
  } catch (const Error& error) {
    if (!report.error) report.fail(error);
  }
}

}  // namespace mpsrun
