#include "jobs/batch/answering.h"

#include "base/escaping.h"
#include "base/text.h"
#include "formats/json_values.h"
#include "jobs/presenting.h"
#include "protocol/codec.h"

namespace mpsrun {

Answerer::Answerer(const Subject& subject)
    : job_(subject.job()), ranking_(ranking_of(subject)), media_(media_output(subject)) {}

// With the leaf's number, since two names may be alike once they are safe.
std::string Answerer::save(const Work& work, size_t index, Findings& findings) const {
  const Leaf& leaf = work.outputs[index];
  const std::string part = work.outputs.size() == 1 ? "" : concat('.', index, '-', safe_file_name(leaf.name));
  const auto path =
      std::filesystem::path(job_.batch.output_dir) / concat(work.item.file_stem, part, '.', job_.batch.output_format);
  write_outputs(path, {leaf}, with_rate_of(work.arguments.info, media_), findings);
  return path.string();
}

std::string Answerer::describe_outputs(const Work& work, Findings& findings) const {
  const auto ranked = ranking_.rank(work.outputs);
  std::vector<std::string> entries;
  for (size_t i = 0; i < work.outputs.size(); ++i) {
    const c10::IValue& value = work.outputs[i].value;
    std::string entry = '{' + json_members(work.outputs[i]);
    const auto& top = ranked[i];
    if (top) entry += R"(,"top":)" + to_json_line(*top);
    const bool is_empty_table = value.isTensor() && value.toTensor().numel() == 0 && job_.batch.output_format == "csv";
    if (value.isTensor() && !job_.batch.output_dir.empty() && !is_empty_table) {
      entry += R"(,"file":)" + json_string(save(work, i, findings));
    } else if (value.isTensor() && (!top || !job_.batch.no_values)) {
      entry += R"(,"values":)" + json_values(value.toTensor());
    }
    entries.push_back(entry + '}');
  }
  return join(entries, ",");
}

Answer Answerer::answer(const Work& work, Findings& findings) const {
  Answer answer;
  try {
    answer = work.error ? failed_answer(work.item, *work.error)
                        : Answer{work.item.index, R"({"id":)" + work.item.id + R"(,"outputs":[)" +
                                                      describe_outputs(work, findings) + "]}"};
  } catch (const Error& error) {
    if (error.code() == ExitCode::CannotWrite) throw;
    answer = failed_answer(work.item, error);
  }
  answer.checked = work.checked;
  return answer;
}

}  // namespace mpsrun
