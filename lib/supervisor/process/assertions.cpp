#include "process/assertions.h"

#include <algorithm>

#include "base/text.h"
#include "base/wording.h"
#include "process/answer_output.h"
#include "protocol/answer_words.h"

namespace mpsrun {
namespace {

constexpr int64_t any_size = -1;

void require_shape(const ExpectedShape& expected, size_t position, const std::vector<ValueInfo>& outputs) {
  const std::vector<std::string> names = texts_of(outputs, &ValueInfo::name);
  const auto is_it = [&](const std::string& name) { return names_output(expected.name, name); };
  const size_t index =
      expected.name.empty() ? position : static_cast<size_t>(std::ranges::find_if(names, is_it) - names.begin());
  if (index >= outputs.size())
    throw Error(ExitCode::Mismatch, "there is no output for " + expected.text,
                concat("The outputs are ", list_some(names, 12), '.'));
  const ValueInfo& output = outputs[index];
  const auto fits = [](int64_t wanted, int64_t size) { return wanted == any_size || wanted == size; };
  if (output.shape && std::ranges::equal(expected.shape, *output.shape, fits) &&
      (expected.dtype.empty() || expected.dtype == output.dtype))
    return;
  throw Error(
      ExitCode::Mismatch,
      concat(output.name, " is ", output.shape ? concat(format_shape(*output.shape), ':', output.dtype) : output.type,
             ", not ", expected.text.substr(expected.text.rfind('=') + 1)));
}

void require_answer(const std::string& expected, const Report& report) {
  const TaskAnswer answer = answer_in(report);
  const std::optional<std::vector<std::string>> lines = answer_lines(answer);
  if (!lines)
    throw Error(ExitCode::BadInput, "--expect-answer needs a text or a top label, and the model gives neither");
  // Each row of a classifier must have the label.
  const bool is_list = answer.entities || answer.detections || answer.segments;
  const std::string wanted = is_list ? join(split_lines(trim(expected)), "; ") : std::string(trim(expected));
  for (const std::string& found : is_list ? std::vector{join(*lines, "; ")} : *lines) {
    if (!are_same_words(trim(found), wanted))
      throw Error(ExitCode::Mismatch, "the answer " + describe_change(wanted, trim(found)));
  }
}

void require_speed(const Assertions& assertions, Report& report) {
  const Timings timings = report.timings.value_or(Timings());
  if (assertions.most_ms && timings.device && timings.device->median_ms > *assertions.most_ms)
    throw Error(ExitCode::TooSlow, concat("a call takes ", format_time(timings.device->median_ms),
                                          ", and the limit is ", format_time(*assertions.most_ms)));
  if (assertions.least_speedup && timings.speedup && *timings.speedup < *assertions.least_speedup)
    throw Error(ExitCode::TooSlow, concat("the speed-up over the CPU is ", format_number(*timings.speedup), ", not ",
                                          *assertions.least_speedup, " or more"));
  if (assertions.least_tokens_per_second && !report.generation)
    throw Error(ExitCode::BadInput, "--min-tokens-per-second is for a model that generates text");
  const std::optional<double> rate = report.generation ? report.generation->tokens_per_second : std::nullopt;
  if (assertions.least_tokens_per_second && rate && *rate < *assertions.least_tokens_per_second)
    throw Error(ExitCode::TooSlow, concat("it generates ", format_number(*rate), " tokens a second, not ",
                                          *assertions.least_tokens_per_second, " or more"));
  if ((assertions.most_ms && !timings.device) || (assertions.least_speedup && !timings.speedup) ||
      (assertions.least_tokens_per_second && !rate)) {
    const bool was_too_short = report.generation && report.generation->first_token_ms;
    report.findings.push_back({FindingKind::SpeedNotChecked, Severity::Warning,
                               was_too_short ? "its speed cannot be checked in so few tokens"
                                             : concat("its speed cannot be checked on ",
                                                      report.device ? report.device->type : "this device")});
  }
}

}  // namespace

ExpectedShape parse_expected_shape(const std::string& text) {
  const size_t equals = text.rfind('=');
  const std::vector<std::string> words = split(lowercase(text.substr(equals + 1)), ':');
  ExpectedShape expected{
      text, equals == std::string::npos ? "" : text.substr(0, equals), {}, words.size() == 2 ? words[1] : ""};
  bool valid = words.size() <= 2;
  for (const std::string& word : words[0] == "scalar" ? std::vector<std::string>() : split(words[0], 'x')) {
    expected.shape.push_back(parse_integer(trim(word)).value_or(any_size));
    valid = valid && (expected.shape.back() >= 0 || word == "?");
  }
  if (!valid)
    throw Error(ExitCode::BadInput,
                concat('\'', text, "' is not [NAME=]SHAPE[:DTYPE], such as logits=1x?x1000:float32"));
  return expected;
}

void check_assertions(const Assertions& assertions, Report& report) {
  if (report.error || (!report.outputs && !report.generation)) return;
  try {
    size_t position = 0;
    for (const ExpectedShape& expected : assertions.outputs)
      require_shape(expected, expected.name.empty() ? position++ : 0,
                    report.outputs.value_or(std::vector<ValueInfo>()));
    if (assertions.answer) require_answer(*assertions.answer, report);
    require_speed(assertions, report);
  } catch (const Error& error) {
    report.fail(error);
  }
}

}  // namespace mpsrun
