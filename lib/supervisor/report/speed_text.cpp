#include "report/speed_text.h"

#include <cmath>

#include "base/text.h"
#include "base/wording.h"
#include "report/bench_tables.h"

namespace mpsrun {
namespace {

Page::Row latency_row(const std::string& label, const Latency& latency, const std::string& remark) {
  return {{label},
          {format_time(latency.median_ms), Style::Bold},
          {concat("median of ", latency.iterations, "; 80% took ", format_time(latency.p10_ms), " to ",
                  format_time(latency.p90_ms), remark),
           Style::Dim}};
}

Page::Cell verdict(const std::string& device, double speedup, double with_transfer) {
  if (speedup <= 1) {
    return {concat("The CPU wins: it is ", format_number(1 / speedup), " times as fast as ", device, '.'),
            Style::Caution};
  }
  const std::string gain = concat(device, " is ", format_number(speedup), " times as fast as the CPU");
  if (with_transfer <= 1) return {gain + ", but the CPU wins once transfers are counted.", Style::Caution};
  return {concat(gain, " (", format_number(with_transfer), " with transfers)."), Style::Good};
}

Rows timing_rows(const Timings& timings, const DeviceInfo& device, const std::string& label) {
  Rows rows;
  if (timings.speedup && timings.speedup_with_transfer) {
    rows.push_back({verdict(label, *timings.speedup, *timings.speedup_with_transfer)});
  }
  if (timings.device && label != "cpu") rows.push_back(latency_row(label, *timings.device, ""));
  if (timings.cpu) {
    const auto threads = static_cast<size_t>(timings.cpu_threads.value_or(1));
    rows.push_back(latency_row("cpu", *timings.cpu, "; " + count_of(threads, "thread")));
  }
  std::vector<std::string> steps;
  for (const auto& [name, time] : {std::pair{"load", timings.load_ms},
                                   {"optimize", timings.optimize_ms},
                                   {"move", timings.move_ms},
                                   {"first call", timings.first_call_ms},
                                   {"transfers per call", timings.transfer_ms}}) {
    if (time) steps.push_back(concat(name, ' ', format_time(*time)));
  }
  if (!steps.empty()) rows.push_back({{join(steps), Style::Dim}});
  if (device.emulated && !timings.device) rows.push_back({{"An emulated device is not timed.", Style::Dim}});
  return rows;
}

Page::Row token_speed_row(const std::string& label, std::optional<double> rate, std::optional<double> first_token_ms) {
  return {{label},
          {rate ? format_number(*rate) + " tokens/s" : "", Style::Bold},
          {first_token_ms ? "first token after " + format_time(*first_token_ms) : ""}};
}

Rows token_speed_rows(const Generation& generation, const Timings& timings, const std::string& label) {
  if (!generation.first_token_ms) return {{{"An emulated device is not timed.", Style::Dim}}};
  Rows rows{token_speed_row(label, generation.tokens_per_second, generation.first_token_ms)};
  if (label != "cpu" && generation.cpu_tokens_per_second)
    rows.push_back(token_speed_row("cpu", generation.cpu_tokens_per_second, generation.cpu_first_token_ms));
  rows.push_back(
      {{concat("load ", format_time(timings.load_ms.value_or(0)), ", optimize ",
               format_time(timings.optimize_ms.value_or(0)), ", move ", format_time(timings.move_ms.value_or(0)),
               ", compile ", format_time(generation.compile_ms.value_or(0))),
        Style::Dim}});
  return rows;
}

std::string name_of(const std::vector<std::string>& steps) { return steps.empty() ? "the general graph" : join(steps); }

Rows plan_rows(const PlanInfo& plan, bool complete) {
  const std::string counts = plan.kernels_after
                                 ? concat(": ", count_of(*plan.kernels_after, "kernel"),
                                          plan.kernels_before ? concat(", from ", *plan.kernels_before) : "")
                                 : "";
  const std::string regions = plan.regions ? ", in " + count_of(*plan.regions, "region") : "";
  Rows rows{{{name_of(plan.steps) + counts + regions}}};
  for (const Candidate& candidate : plan.candidates) {
    if (candidate.median_ms)
      rows.push_back({{format_time(*candidate.median_ms), Style::Dim}, {name_of(candidate.steps), Style::Dim}});
    if (complete && !candidate.dropped.empty())
      rows.push_back({{"dropped", Style::Dim}, {concat(join(candidate.steps), ": ", candidate.dropped), Style::Dim}});
  }
  if (plan.flags) rows.push_back({{std::string(trim("repeat it with --optimize auto " + join(*plan.flags, " ")))}});
  return rows;
}

Rows plan_use_rows(const std::vector<PlanUse>& uses) {
  Rows rows;
  for (const PlanUse& use : uses) {
    rows.push_back(
        {{use.inputs, Style::Dim}, {concat("served ", count_of(use.served, "call"), ", refused ", use.refused)}});
  }
  return rows;
}

Rows table_rows(const TextTable& table) {
  constexpr double longest_bar = 16;
  Rows rows(table.rows.size() + 1);
  for (const std::string& cell : table.header) rows[0].push_back({cell, Style::Dim});
  rows[0].push_back({table.bar_header, Style::Dim});
  for (size_t i = 0; i < table.rows.size(); ++i) {
    for (const std::string& cell : table.rows[i]) rows[i + 1].push_back({cell});
    rows[i + 1].push_back(
        {join(std::vector<std::string>(std::lround(table.bars[i] * longest_bar), "█"), ""), Style::Good});
  }
  return rows;
}

void add_bench_sections(Page& page, const Report& report, const Benchmark& benchmark, bool complete) {
  page.section({"Machine", Style::Bold}, {{{describe_setting(report)}}});
  page.section({"Speed", Style::Bold}, table_rows(cases_table(benchmark)));
  Rows verdicts;
  for (const std::string& line : conclusions(benchmark)) verdicts.push_back({{line}});
  page.section({"Verdict", Style::Bold}, verdicts);
  if (!benchmark.profile || !report.device) return;
  const size_t most = complete ? SIZE_MAX : 10;
  page.section({"Profile", Style::Bold},
               table_rows(profile_table(benchmark.profile->operators, "operator", device_label(report), most)));
  page.section({"", Style::Bold},
               table_rows(profile_table(benchmark.profile->modules, "module", device_label(report), most)));
}

}  // namespace

void add_speed_sections(Page& page, const Report& report, bool complete) {
  if (report.optimization) page.section({"Plan", Style::Bold}, plan_rows(*report.optimization, complete));
  if (report.plans && report.batch) page.section({"Plans", Style::Bold}, plan_use_rows(*report.plans));
  if (report.bench) {
    add_bench_sections(page, report, *report.bench, complete);
  } else if (report.timings && report.generation && !report.generation->finish_reason.empty()) {
    page.section({"Time", Style::Bold}, token_speed_rows(*report.generation, *report.timings, device_label(report)));
  } else if (report.timings && report.outputs && report.device) {
    page.section({"Time", Style::Bold}, timing_rows(*report.timings, *report.device, device_label(report)));
  }
}

}  // namespace mpsrun
