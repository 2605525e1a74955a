#include "jobs/presenting.h"

#include "base/file.h"
#include "base/text.h"

namespace mpsrun {
namespace {

template <class Parse>
auto parse_extra_file(const Subject& subject, const std::string& name, const Parse& parse) {
  const auto& files = subject.file().facts().extra_files;
  try {
    return files.contains(name) ? parse(files.at(name)) : decltype(parse(name))();
  } catch (const Error& error) {
    throw Error(ExitCode::BadModelFile, error.problem()).about(concat(name, " in ", subject.job().model));
  }
}

}  // namespace

Preprocessing preprocessing_of(const Subject& subject) {
  PreprocessingFlags flags = subject.job().preprocessing;
  // A preset on the command line starts afresh.
  if (!flags.contains("preprocess")) flags.merge(parse_extra_file(subject, "preprocess.json", preprocessing_from_json));
  return parse_preprocessing(flags);
}

Ranking ranking_of(const Subject& subject) {
  const Job& job = subject.job();
  if (!job.labels.empty()) {
    const std::string text = read_file(job.labels, ExitCode::BadInput);
    return {about(job.labels, [&] { return parse_labels(text); }), job.top, true};
  }
  std::vector<std::string> labels = parse_extra_file(subject, "labels.txt", parse_labels);
  if (labels.empty()) labels = parse_extra_file(subject, "labels.json", parse_labels);
  return {labels, job.top, job.top.has_value()};
}

MediaOutput media_output(const Subject& subject) {
  return {preprocessing_of(subject).image.pixel_max.value_or(1), subject.job().output_rate};
}

MediaOutput with_rate_of(const std::vector<ValueInfo>& inputs, MediaOutput media) {
  for (const ValueInfo& input : inputs) {
    if (!media.sample_rate) media.sample_rate = input.sample_rate;
  }
  return media;
}

}  // namespace mpsrun
