#include "supervise/demands.h"

#include <algorithm>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

constexpr int64_t any_size = -1;

void require_form(const OutputForm& form, size_t position, const std::vector<ValueInfo>& outputs) {
  const std::vector<std::string> names = texts_of(outputs, &ValueInfo::name);
  const auto is_it = [&](const std::string& name) { return names_output(form.name, name); };
  const size_t index =
      form.name.empty() ? position : static_cast<size_t>(std::ranges::find_if(names, is_it) - names.begin());
  if (index >= outputs.size())
    throw Error(ExitCode::Mismatch, "there is no output for " + form.text,
                concat("The outputs are ", list_some(names, 12), '.'));
  const ValueInfo& output = outputs[index];
  const auto fits = [](int64_t wanted, int64_t size) { return wanted == any_size || wanted == size; };
  if (output.shape && std::ranges::equal(form.shape, *output.shape, fits) &&
      (form.dtype.empty() || form.dtype == output.dtype))
    return;
  throw Error(
      ExitCode::Mismatch,
      concat(output.name, " is ", output.shape ? concat(format_shape(*output.shape), ':', output.dtype) : output.type,
             ", not ", form.text.substr(form.text.rfind('=') + 1)));
}

void require_speed(const Demands& demands, Report& report) {
  const Timings timings = report.timings.value_or(Timings());
  if (demands.most_ms && timings.device && timings.device->median_ms > *demands.most_ms)
    throw Error(ExitCode::TooSlow, concat("a call takes ", format_time(timings.device->median_ms),
                                          ", and the limit is ", format_time(*demands.most_ms)));
  if (demands.least_speedup && timings.speedup && *timings.speedup < *demands.least_speedup)
    throw Error(ExitCode::TooSlow, concat("the speed-up over the CPU is ", format_number(*timings.speedup), ", not ",
                                          *demands.least_speedup, " or more"));
  if ((demands.most_ms && !timings.device) || (demands.least_speedup && !timings.speedup)) {
    report.findings.push_back(
        {speed_not_checked, Severity::Warning,
         concat("its speed cannot be checked on ", report.device ? report.device->type : "this device")});
  }
}

}  // namespace

OutputForm parse_output_form(const std::string& text) {
  const size_t equals = text.rfind('=');
  const std::vector<std::string> words = split(lowercase(text.substr(equals + 1)), ':');
  OutputForm form{
      text, equals == std::string::npos ? "" : text.substr(0, equals), {}, words.size() == 2 ? words[1] : ""};
  bool valid = words.size() <= 2;
  for (const std::string& word : words[0] == "scalar" ? std::vector<std::string>() : split(words[0], 'x')) {
    form.shape.push_back(parse_integer(trim(word)).value_or(any_size));
    valid = valid && (form.shape.back() >= 0 || word == "?");
  }
  if (!valid)
    throw Error(ExitCode::BadInput,
                concat('\'', text, "' is not [NAME=]SHAPE[:DTYPE], such as logits=1x?x1000:float32"));
  return form;
}

void check_demands(const Demands& demands, Report& report) {
  if (report.error || !report.outputs) return;
  try {
    size_t position = 0;
    for (const OutputForm& form : demands.outputs)
      require_form(form, form.name.empty() ? position++ : 0, *report.outputs);
    require_speed(demands, report);
  } catch (const Error& error) {
    report.fail(error);
  }
}

}  // namespace mpsrun
