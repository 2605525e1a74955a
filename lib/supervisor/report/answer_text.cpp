#include "report/answer_text.h"

#include <cmath>
#include <map>

#include "base/text.h"
#include "base/wording.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

std::string percent(double fraction) { return format_number(fraction * 100) + '%'; }

Rows agreement_rows(const ModelComparison& comparison) {
  if (comparison.outputs.empty()) return {};
  Rows rows(1);
  for (const char* title : {"output", "largest error", "least cosine", "same top class", "worst item"})
    rows.front().push_back({title, Style::Dim});
  for (const OutputAgreement& output : comparison.outputs) {
    rows.push_back({{output.name},
                    {format_number(output.max_abs_error, 2)},
                    {format_number(output.min_cosine, 6)},
                    {output.rows > 0 ? concat(output.rows_agreeing, " of ", output.rows) : ""},
                    {output.max_abs_error > 0 ? output.worst_item : ""}});
  }
  return rows;
}

Rows cost_rows(const ModelComparison& comparison) {
  const ComparedModel& first = comparison.models.front();
  const ComparedModel& second = comparison.models.back();
  const double size = static_cast<double>(second.file_bytes) / static_cast<double>(first.file_bytes);
  Rows rows{{{concat("B's file is ", format_number(size), " times the size of A's")}}};
  if (comparison.speedup)
    rows.push_back({{concat("B runs at ", format_number(comparison.speedup->value),
                            describe_interval(*comparison.speedup), " times A's speed")}});
  if (first.device == "mps-emulated" || second.device == "mps-emulated")
    rows.push_back({{"An emulated device is not timed.", Style::Dim}});
  return rows;
}

}  // namespace

Rows answer_rows(const TaskAnswer& answer) {
  Rows rows;
  const auto span = [](int64_t start, int64_t end) { return concat("characters ", start, " to ", end); };
  if (answer.text && answer.score && answer.start && answer.end)
    return {{{percent(*answer.score)}, {*answer.text, Style::Bold}, {span(*answer.start, *answer.end), Style::Dim}}};
  if (answer.score) return {{{"a score of " + format_number(*answer.score, 6), Style::Bold}}};
  if (answer.picture) {
    const std::string depths = answer.depth ? concat("black is ", format_number(answer.depth->min), " and white ",
                                                     format_number(answer.depth->max))
                                            : "";
    return {{{concat("a picture of ", answer.picture->height, 'x', answer.picture->width, " pixels"), Style::Bold},
             {depths, Style::Dim}}};
  }
  for (const std::string& line : answer.text ? split(*answer.text, '\n') : std::vector<std::string>())
    rows.push_back({{line, Style::Bold}});
  for (const Entity& found : answer.entities.value_or(std::vector<Entity>()))
    rows.push_back(
        {{percent(found.score)}, {found.label}, {found.text, Style::Bold}, {span(found.start, found.end), Style::Dim}});
  for (const Detection& found : answer.detections.value_or(std::vector<Detection>()))
    rows.push_back(
        {{percent(found.score)}, {found.label, Style::Bold}, {concat("box ", join(texts_of(found.box))), Style::Dim}});
  for (const Segment& found : answer.segments.value_or(std::vector<Segment>()))
    rows.push_back({{percent(found.share)}, {found.label, Style::Bold}, {concat("class ", found.index), Style::Dim}});
  return rows.empty() ? Rows{{{answer.entities ? "no entities" : "nothing reaches the threshold", Style::Dim}}} : rows;
}

Rows generation_rows(const Generation& generation) {
  if (const std::optional<double> seconds = generation.recording_seconds) {
    const double ms = generation.transcription_ms.value_or(0);
    return {{{concat(generation.new_tokens, " for a recording of ", format_duration(std::round(*seconds)),
                     ms > 0 ? concat(", at ", format_number(*seconds * 1000 / ms), " times its speed") : "")}}};
  }
  static const std::map<std::string, const char*> endings{{"end_token", ", up to the model's end token"},
                                                          {"stop_text", ", up to a text that stops it"},
                                                          {"max_new_tokens", ", which is the limit"},
                                                          {"context", ", which fill the model's context"}};
  const auto ending = endings.find(generation.ended_by);
  return {{{concat(generation.prompt_tokens, " in the prompt and ", generation.new_tokens, " new",
                   ending == endings.end() ? "" : ending->second),
            generation.ended_by == "context" ? Style::Caution : Style::Plain}}};
}

void add_compare_sections(Page& page, const Report& report) {
  if (!report.compare) return;
  Rows models;
  for (const ComparedModel& model : report.compare->models) {
    models.push_back({{models.empty() ? "A" : "B"},
                      {std::string(trim(concat(model.path, ' ', model.flags)))},
                      {device_label(model.device, model.engine)},
                      {format_bytes(model.file_bytes)},
                      {model.median_ms ? format_time(*model.median_ms) : ""},
                      {model.perplexity ? "perplexity " + format_number(*model.perplexity, 5) : ""},
                      {model.accuracy ? "accuracy " + percent(*model.accuracy) : ""}});
  }
  page.section({"Models", Style::Bold}, models);
  const BatchSummary items = report.batch.value_or(BatchSummary());
  page.section({"Items", Style::Bold}, {{{concat(items.items - items.failed, " compared",
                                                 items.failed > 0 ? concat(", ", items.failed, " failed") : "")}}});
  page.section({"Outputs", Style::Bold}, agreement_rows(*report.compare));
  if (const std::optional<double> divergence = report.compare->kl_divergence)
    page.section({"KL", Style::Bold}, {{{concat(format_number(*divergence), " nats a token, of B from A")}}});
  if (const std::optional<WordErrors> found = report.compare->word_errors) {
    page.section({"Words", Style::Bold},
                 {{{concat("a word error rate of ", percent(report.compare->word_error_rate.value_or(0)), ": ",
                           count_of(found->errors, "error"), " of B in ", count_of(found->words, "word"), " of A")}}});
  }
  page.section({"Cost", Style::Bold}, cost_rows(*report.compare));
}

}  // namespace mpsrun
