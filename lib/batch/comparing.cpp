#include "batch/comparing.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/wording.h"
#include "batch/dispatch.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

void add_line(const Json& line, std::vector<OutputAgreement>& totals) {
  for (OutputAgreement& item : agreements_from_json(line.value("outputs", Json::array()))) {
    item.worst_item = text_of(line.at("id"));
    const auto total = std::ranges::find(totals, item.name, &OutputAgreement::name);
    if (total == totals.end()) {
      totals.push_back(item);
      continue;
    }
    if (item.max_abs_error > total->max_abs_error)
      std::tie(total->max_abs_error, total->worst_item) = std::pair(item.max_abs_error, item.worst_item);
    total->min_cosine = std::min(total->min_cosine, item.min_cosine);
    total->rows += item.rows;
    total->rows_agreeing += item.rows_agreeing;
  }
}

std::optional<std::string> breach_of(const OutputAgreement& output, const Thresholds& thresholds) {
  if (thresholds.max_error && output.max_abs_error > *thresholds.max_error)
    return concat("an error of ", format_number(output.max_abs_error), " in ", output.worst_item,
                  ", above --max-error ", *thresholds.max_error);
  if (thresholds.min_cosine && output.min_cosine < *thresholds.min_cosine)
    return concat("a cosine similarity of ", format_number(output.min_cosine, 8), ", below --min-cosine ",
                  *thresholds.min_cosine);
  if (thresholds.min_agreement && output.top_agreement && *output.top_agreement < *thresholds.min_agreement)
    return concat("the same top class in ", output.rows_agreeing, " of ", count_of(output.rows, "row"),
                  ", below --min-agreement ", *thresholds.min_agreement);
  return std::nullopt;
}

std::optional<Error> judge(const std::vector<OutputAgreement>& outputs, const Thresholds& thresholds) {
  if (outputs.empty()) return Error(ExitCode::BadInput, "there was no output to compare");
  if (thresholds.min_agreement &&
      std::ranges::none_of(outputs, [](const OutputAgreement& output) { return output.rows > 0; }))
    return Error(ExitCode::BadInput, "--min-agreement is about the top class, and no output has classes");
  for (const OutputAgreement& output : outputs) {
    if (const auto breach = breach_of(output, thresholds))
      return Error(ExitCode::Mismatch, concat(output.name, " has ", *breach));
  }
  return std::nullopt;
}

}  // namespace

Report supervise_comparison(const Job& job, BatchRequest items, const Thresholds& thresholds, const LogSink& log) {
  std::vector<OutputAgreement> totals;
  std::optional<Error> only_failure;
  items.is_one_call = items.sources.empty();
  items.take_line = [&](const std::string& text) {
    const Json line = Json::parse(text);
    add_line(line, totals);
    if (!items.is_one_call || !line.contains("error")) return;
    only_failure = Error(line.at("exit_code").get<ExitCode>(), text_of(line.at("error").at("message")),
                         line.at("error").value("hint", ""));
  };
  Report report = supervise_batch(job, items, log);
  for (OutputAgreement& total : totals) {
    if (total.rows > 0)
      total.top_agreement = static_cast<double>(total.rows_agreeing) / static_cast<double>(total.rows);
  }
  if (report.compare) report.compare->outputs = totals;
  if (only_failure) report.fail(*only_failure);
  if (const auto failure = report.error ? std::nullopt : judge(totals, thresholds)) report.fail(*failure);
  return report;
}

}  // namespace mpsrun
