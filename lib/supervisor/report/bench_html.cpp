#include "report/bench_html.h"

#include "base/text.h"
#include "report/bench_tables.h"
#include "report/charts.h"

namespace mpsrun {
namespace {

constexpr const char* head = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<style>
:root { color-scheme: light dark; --grid: #8884; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 64rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: 0; overflow-wrap: anywhere }
h2 { font-size: 1.1rem; margin: 2rem 0 0.5rem }
table { border-collapse: collapse; display: block; overflow-x: auto; font-variant-numeric: tabular-nums }
th, td { padding: 0.2rem 0.6rem; text-align: right; white-space: nowrap; border-bottom: 1px solid var(--grid) }
th:first-child, td:first-child { text-align: left }
svg { font-size: 12px }
.bar { min-width: 8rem; text-align: left }
.bar div { height: 0.7rem; background: #0072B2 }
.note { opacity: 0.7; margin-top: 0 }
.warning { color: #D55E00 }
</style>
)";

std::string paragraph(const char* kind, const std::string& text) {
  return concat(R"(<p class=")", kind, R"(">)", xml_text(text), "</p>\n");
}

}  // namespace

std::string bench_html(const Report& report) {
  if (!report.bench || !report.model || !report.device) return {};
  const Benchmark& benchmark = *report.bench;
  const std::string title =
      xml_text(concat(report.model->path, " on ", device_label(report), " (", report.device->name, ')'));
  std::string page =
      concat(head, "<title>", title, "</title>\n<h1>", title, "</h1>\n", paragraph("note", describe_setting(report)));
  for (const std::string& line : conclusions(benchmark)) page += paragraph("result", line);
  if (report.error) page += paragraph("warning", report.error->message);
  page += html_table(cases_table(benchmark));
  for (const Finding& finding : report.findings) {
    if (finding.severity == Severity::Warning) page += paragraph("warning", finding.message);
  }
  page += concat(
      "<h2>Throughput</h2>\n", sweep_chart(benchmark.cases), "<h2>Times of single calls</h2>\n",
      paragraph(
          "note",
          "The box holds 80% of the calls, around the median. The line runs from the fastest to the 99th percentile."),
      distribution_chart(benchmark.cases));
  if (const auto& profile = benchmark.profile) {
    page += concat("<h2>Time by operator</h2>\n",
                   paragraph("note",
                             "At the smallest batch size. The device finishes each operator before the next, so the "
                             "sum exceeds a call's time."),
                   html_table(profile_table(profile->operators, "operator", device_label(report), 25)),
                   "<h2>Time by module</h2>\n",
                   html_table(profile_table(profile->modules, "module", device_label(report), 25)));
  }
  return page + "</html>\n";
}

}  // namespace mpsrun
