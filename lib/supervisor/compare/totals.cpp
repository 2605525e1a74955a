#include "compare/totals.h"

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "base/wording.h"
#include "batch/dispatch.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

struct Totals {
  std::vector<OutputAgreement> outputs;
  std::set<std::string> with_directions;  // The outputs that were more than one number for some item.
  bool lacks_outputs = false;             // Of some item there were only transcripts.
  bool has_numbers = false;               // Not only booleans.
  std::optional<PredictionSums> predictions;
  std::optional<WordErrors> word_errors;
  int64_t labelled = 0;
  std::array<int64_t, 2> right_labels{};  // Of each model.
};

void add_predictions(const PredictionSums& item, Totals& all) {
  PredictionSums& sums = all.predictions ? *all.predictions : all.predictions.emplace();
  sums.kl_divergence += item.kl_divergence;
  sums.first_loss += item.first_loss;
  sums.second_loss += item.second_loss;
  sums.predicted_tokens += item.predicted_tokens;
}

void describe_predictions(const PredictionSums& sums, ModelComparison& comparison) {
  comparison.kl_divergence = std::max(sums.kl_divergence / static_cast<double>(comparison.outputs.front().rows), 0.0);
  if (sums.predicted_tokens == 0) return;
  comparison.models.front().perplexity = std::exp(sums.first_loss / static_cast<double>(sums.predicted_tokens));
  comparison.models.back().perplexity = std::exp(sums.second_loss / static_cast<double>(sums.predicted_tokens));
}

std::optional<Error> judge_divergence(const std::optional<ModelComparison>& comparison, const Thresholds& thresholds) {
  if (!thresholds.max_kl) return std::nullopt;
  if (!comparison || !comparison->kl_divergence)
    return Error(ExitCode::BadInput, "--max-kl is for models that generate text, and do not transcribe");
  if (*comparison->kl_divergence <= *thresholds.max_kl) return std::nullopt;
  return Error(ExitCode::Mismatch,
               concat("the KL divergence of B from A is ", format_number(*comparison->kl_divergence),
                      ", above --max-kl ", *thresholds.max_kl));
}

void describe_words(const WordErrors& found, ModelComparison& comparison) {
  comparison.word_errors = found;
  comparison.word_error_rate = static_cast<double>(found.errors) / std::max(static_cast<double>(found.words), 1.0);
}

std::optional<Error> judge_words(const std::optional<ModelComparison>& comparison, const Thresholds& thresholds) {
  if (!thresholds.max_word_error_rate) return std::nullopt;
  if (!comparison || !comparison->word_error_rate)
    return Error(ExitCode::BadInput, "--max-wer is for two models that transcribe recordings");
  if (const WordErrors found = comparison->word_errors.value_or(WordErrors()); found.words + found.errors == 0)
    return Error(ExitCode::BadInput, "--max-wer has nothing to judge, since neither model has written a word");
  if (*comparison->word_error_rate <= *thresholds.max_word_error_rate) return std::nullopt;
  return Error(ExitCode::Mismatch, concat("the word error rate of B is ", format_number(*comparison->word_error_rate),
                                          ", above --max-wer ", *thresholds.max_word_error_rate));
}

void describe_accuracy(const Totals& totals, ModelComparison& comparison) {
  comparison.labelled_items = totals.labelled;
  for (size_t i = 0; i < totals.right_labels.size(); ++i)
    comparison.models.at(i).accuracy =
        static_cast<double>(totals.right_labels.at(i)) / static_cast<double>(totals.labelled);
}

std::optional<Error> judge_accuracy(const Totals& totals, const Thresholds& thresholds) {
  if (totals.labelled == 0)
    return Error(ExitCode::BadInput, "--label-column is for models that classify the rows of a table");
  const auto [first, second] = totals.right_labels;
  const auto share = [&](int64_t count) { return static_cast<double>(count) / static_cast<double>(totals.labelled); };
  const std::string counted = concat("B has ", second, " of ", count_of(totals.labelled, "label"), " right");
  if (thresholds.min_accuracy && share(second) < *thresholds.min_accuracy)
    return Error(ExitCode::Mismatch, concat(counted, ", below --min-accuracy ", *thresholds.min_accuracy));
  if (thresholds.max_accuracy_drop && share(first - second) > *thresholds.max_accuracy_drop)
    return Error(ExitCode::Mismatch, concat(counted, " and A ", first, ", a drop above --max-accuracy-drop ",
                                            *thresholds.max_accuracy_drop));
  return std::nullopt;
}

void add_line(const Json& line, Totals& all) {
  if (line.contains("has_right_label")) {
    ++all.labelled;
    for (size_t i = 0; i < all.right_labels.size(); ++i)
      all.right_labels.at(i) += line.at("has_right_label").at(i) == true ? 1 : 0;
  }
  if (line.contains("word_errors")) {
    const WordErrors so_far = all.word_errors.value_or(WordErrors());
    all.word_errors = {so_far.errors + line.at("word_errors").get<int64_t>(),
                       so_far.words + line.at("words").get<int64_t>()};
  }
  all.lacks_outputs = all.lacks_outputs || (line.contains("word_errors") && !line.contains("outputs"));
  if (line.contains("predictions")) add_predictions(prediction_sums_from_json(line.at("predictions")), all);
  std::vector<OutputAgreement>& totals = all.outputs;
  for (OutputAgreement& item : agreements_from_json(line.value("outputs", Json::array()))) {
    all.has_numbers = all.has_numbers || !line.at("only_booleans").get<bool>();
    item.worst_item = text_of(line.at("id"));
    if (std::ranges::count(line.at("single"), Json(item.name)) == 0) all.with_directions.insert(item.name);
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

// The cosine of two positive numbers is 1, whatever they are.
std::optional<Error> refuse_blind_cosine(const Totals& totals, const Thresholds& thresholds) {
  if (!thresholds.min_cosine) return std::nullopt;
  for (const OutputAgreement& output : totals.outputs) {
    const bool is_judged_otherwise =
        !totals.with_directions.empty() && (thresholds.max_error || output.max_abs_error == 0);
    if (totals.with_directions.contains(output.name) || is_judged_otherwise) continue;
    return Error(ExitCode::BadInput, concat("--min-cosine cannot judge ", output.name, ", which is one number"),
                 "Use --max-error, or leave it out with --ignore-output.");
  }
  return std::nullopt;
}

// --max-error and --min-cosine apply to every output, or refuse it.
void warn_of_unjudged_outputs(const Totals& totals, const Thresholds& thresholds, Findings& findings) {
  if (!thresholds.min_agreement || thresholds.max_error || thresholds.min_cosine) return;
  for (const OutputAgreement& output : totals.outputs) {
    if (output.rows > 0 || output.max_abs_error == 0) continue;
    findings.push_back({.kind = FindingKind::NotJudged,
                        .severity = Severity::Warning,
                        .message = concat(output.name, " has no classes, so --min-agreement does not judge it"),
                        .hint = "--max-error does."});
  }
}

std::optional<Error> judge(const Totals& totals, const Thresholds& thresholds) {
  const std::vector<OutputAgreement>& outputs = totals.outputs;
  if (totals.lacks_outputs) {
    if (!thresholds.max_error && !thresholds.min_cosine && !thresholds.min_agreement) return std::nullopt;
    return Error(ExitCode::BadInput, "only the transcripts of these models can be compared", "Use --max-wer.");
  }
  if (outputs.empty()) return Error(ExitCode::BadInput, "there was no output to compare");
  if (thresholds.min_agreement &&
      std::ranges::none_of(outputs, [](const OutputAgreement& output) { return output.rows > 0; }))
    return Error(ExitCode::BadInput, "--min-agreement is about the top class, and no output has classes");
  if (thresholds.max_error >= 1.0 && !totals.has_numbers)
    return Error(ExitCode::BadInput, "a --max-error of 1 or more cannot fail, since all outputs are booleans",
                 "Use --min-agreement.");
  for (const OutputAgreement& output : outputs) {
    if (const auto breach = breach_of(output, thresholds))
      return Error(ExitCode::Mismatch, concat(output.name, " has ", *breach));
  }
  return refuse_blind_cosine(totals, thresholds);
}

void require_meaningful(const Thresholds& thresholds, const Cutting& cutting) {
  if (thresholds.min_agreement == 0.0)
    throw Error(ExitCode::BadInput, "--min-agreement 0 cannot fail", "Give the share that must agree, such as 0.99.");
  if (thresholds.min_accuracy == 0.0 || thresholds.max_accuracy_drop == 1.0)
    throw Error(ExitCode::BadInput, "that limit of accuracy cannot fail",
                "Both are shares: 0.01 is one row in a hundred.");
  if ((thresholds.min_accuracy || thresholds.max_accuracy_drop) && cutting.label_column.empty())
    throw Error(ExitCode::BadInput, "accuracy needs the true labels", "--label-column names their column.");
}

void describe_totals(const Totals& totals, ModelComparison& comparison) {
  comparison.outputs = totals.outputs;
  if (totals.predictions) describe_predictions(*totals.predictions, comparison);
  if (totals.word_errors) describe_words(*totals.word_errors, comparison);
  if (totals.labelled > 0) describe_accuracy(totals, comparison);
}

}  // namespace

Report supervise_comparison(const Job& job, BatchRequest items, const Thresholds& thresholds, const LogSink& log) {
  require_meaningful(thresholds, items.cutting);
  Totals totals;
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
  for (OutputAgreement& total : totals.outputs) {
    if (total.rows > 0)
      total.top_agreement = static_cast<double>(total.rows_agreeing) / static_cast<double>(total.rows);
  }
  if (report.compare) describe_totals(totals, *report.compare);
  if (only_failure) report.fail(*only_failure);
  if (const auto failure = report.error ? std::nullopt : judge(totals, thresholds)) report.fail(*failure);
  if (const auto failure = report.error ? std::nullopt : judge_divergence(report.compare, thresholds))
    report.fail(*failure);
  if (const auto failure = report.error ? std::nullopt : judge_words(report.compare, thresholds)) report.fail(*failure);
  const bool judges_labels = !report.error && !items.cutting.label_column.empty();
  if (const auto failure = judges_labels ? judge_accuracy(totals, thresholds) : std::nullopt) report.fail(*failure);
  if (!report.error) warn_of_unjudged_outputs(totals, thresholds, report.findings);
  return report;
}

}  // namespace mpsrun
