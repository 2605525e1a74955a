#include "report/answer_text.h"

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
  if (answer.text) rows.push_back({{*answer.text, Style::Bold}});
  for (const Detection& found : answer.detections.value_or(std::vector<Detection>()))
    rows.push_back(
        {{percent(found.score)}, {found.label, Style::Bold}, {concat("box ", join(texts_of(found.box))), Style::Dim}});
  for (const Segment& found : answer.segments.value_or(std::vector<Segment>()))
    rows.push_back({{percent(found.share)}, {found.label, Style::Bold}, {concat("class ", found.index), Style::Dim}});
  return rows.empty() ? Rows{{{"nothing reaches the threshold", Style::Dim}}} : rows;
}

void add_compare_sections(Page& page, const Report& report) {
  if (!report.compare) return;
  Rows models;
  for (const ComparedModel& model : report.compare->models) {
    models.push_back({{models.empty() ? "A" : "B"},
                      {std::string(trim(concat(model.path, ' ', model.flags)))},
                      {device_label(model.device, model.engine)},
                      {format_bytes(model.file_bytes)},
                      {model.median_ms ? format_time(*model.median_ms) : ""}});
  }
  page.section({"Models", Style::Bold}, models);
  const BatchSummary items = report.batch.value_or(BatchSummary());
  page.section({"Items", Style::Bold}, {{{concat(items.items - items.failed, " compared",
                                                 items.failed > 0 ? concat(", ", items.failed, " failed") : "")}}});
  page.section({"Outputs", Style::Bold}, agreement_rows(*report.compare));
  page.section({"Cost", Style::Bold}, cost_rows(*report.compare));
}

}  // namespace mpsrun
