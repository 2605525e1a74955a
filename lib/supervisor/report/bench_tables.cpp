#include "report/bench_tables.h"

#include <algorithm>

#include "base/escaping.h"
#include "base/text.h"
#include "base/wording.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

std::string describe(const std::optional<Ratio>& ratio) {
  return ratio ? concat(format_number(ratio->value), 'x', describe_interval(*ratio)) : "";
}

std::string time_or_blank(const std::optional<double>& ms) { return ms ? format_time(*ms) : ""; }

void scale_to_longest(std::vector<double>& bars) {
  const double longest = bars.empty() ? 0 : std::ranges::max(bars);
  for (double& bar : bars) bar = longest > 0 ? bar / longest : 0;
}

std::vector<ProfileRow> with_rest_summed(std::vector<ProfileRow> rows, size_t most) {
  if (rows.size() - std::min(rows.size(), most) < 2) return rows;
  // What a fallback costs is always shown.
  const auto kept = std::stable_partition(rows.begin() + static_cast<std::ptrdiff_t>(most), rows.end(),
                                          [](const ProfileRow& row) { return !row.role.empty(); });
  ProfileRow rest{concat(rows.end() - kept, " more")};
  std::for_each(kept, rows.end(), [&](const ProfileRow& row) {
    rest.cpu_calls += row.cpu_calls;
    rest.device_calls += row.device_calls;
    if (row.cpu_ms) rest.cpu_ms = rest.cpu_ms.value_or(0) + *row.cpu_ms;
    if (row.device_ms) rest.device_ms = rest.device_ms.value_or(0) + *row.device_ms;
  });
  if (kept != rows.end()) *rows.erase(kept, rows.end() - 1) = rest;
  return rows;
}

}  // namespace

std::string case_name(const BenchCase& result) {
  return concat(device_label(result.device, result.engine), ' ', result.dtype);
}

TextTable cases_table(const Benchmark& benchmark) {
  const bool generates = !benchmark.cases.empty() && benchmark.cases.front().prompt_tokens;
  TextTable table{{"device", generates ? "prompt" : "batch", "median", "p90", "p99", generates ? "tokens/s" : "items/s",
                   "first token", "memory", "speed-up (95%)", "with transfers", "time over baseline"}};
  table.bar_header = "throughput";
  for (const BenchCase& result : benchmark.cases) {
    std::vector<std::string> row{case_name(result), std::to_string(result.prompt_tokens.value_or(result.batch_size)),
                                 result.error ? "failed" : "not timed"};
    if (result.latency) {
      row.back() = format_time(result.latency->median_ms);
      row.insert(row.end(),
                 {format_time(result.latency->p90_ms), format_time(result.latency->p99_ms),
                  format_number(result.items_per_second.value_or(0)), time_or_blank(result.first_token_ms),
                  result.peak_tensor_bytes ? format_bytes(*result.peak_tensor_bytes) : "", describe(result.speedup),
                  result.speedup_with_transfer ? format_number(result.speedup_with_transfer->value) + 'x' : "",
                  describe(result.time_over_baseline)});
    }
    row.resize(table.header.size());
    table.rows.push_back(row);
    table.bars.push_back(result.items_per_second.value_or(0));
  }
  scale_to_longest(table.bars);
  return without_empty_columns(table);
}

TextTable profile_table(const std::vector<ProfileRow>& rows, const std::string& subject, const std::string& device,
                        size_t most) {
  TextTable table{{subject, "calls", "cpu", device}};
  const bool device_timed = std::ranges::any_of(rows, [](const ProfileRow& row) { return row.device_ms.has_value(); });
  table.bar_header = "time on " + (device_timed ? device : "cpu");
  for (const ProfileRow& row : with_rest_summed(rows, most)) {
    table.rows.push_back({row.role.empty() ? row.name : concat(row.name, " (", row.role, ')'),
                          std::to_string(std::max(row.cpu_calls, row.device_calls)), time_or_blank(row.cpu_ms),
                          time_or_blank(row.device_ms)});
    table.bars.push_back((device_timed ? row.device_ms : row.cpu_ms).value_or(0));
  }
  scale_to_longest(table.bars);
  return without_empty_columns(table);
}

std::vector<std::string> conclusions(const Benchmark& benchmark) {
  std::vector<std::string> lines;
  lines.reserve(benchmark.crossovers.size());
  for (const auto& [type, dtype, size, engine] : benchmark.crossovers) {
    const std::string device = device_label(type, engine);
    lines.push_back(
        size ? concat(device, " in ", dtype, " beats the CPU from batch size ", *size, ", transfers included.")
             : concat(device, " in ", dtype,
                      " does not beat the CPU at the largest of these batch sizes, transfers included."));
  }
  for (const BenchCase& result : benchmark.cases) {
    if (result.error)
      lines.push_back(concat(case_name(result), " failed at ", describe_size(result), ": ", result.error->message));
  }
  return lines;
}

std::string describe_setting(const Report& report) {
  if (!report.machine || !report.model) return {};
  return concat(report.machine->chip, ", ", report.machine->os, ", libtorch ", report.libtorch, ", ",
                count_of(report.machine->threads, "thread"), ", model ", report.model->hash.substr(0, 12));
}

std::string bench_markdown(const Report& report) {
  if (!report.bench || !report.model || !report.device) return {};
  std::string text =
      concat("## ", markdown_text(report.model->path), " on ",
             markdown_text(concat(device_label(report), " (", report.device->name, ')')), "\n\n",
             markdown_text(describe_setting(report)), "\n\n", markdown_table(cases_table(*report.bench)), '\n');
  for (const std::string& line : conclusions(*report.bench)) text += concat("- ", markdown_text(line), '\n');
  for (const Finding& finding : report.findings) {
    if (finding.severity == Severity::Warning) text += concat("- Warning: ", markdown_text(finding.message), '\n');
  }
  if (report.error) text += concat("- **Error:** ", markdown_text(report.error->message), '\n');
  if (const auto& profile = report.bench->profile) {
    text += concat('\n', markdown_table(profile_table(profile->operators, "operator", device_label(report), 15)), '\n',
                   markdown_table(profile_table(profile->modules, "module", device_label(report), 15)));
  }
  return text;
}

std::string bench_csv(const Benchmark& benchmark) {
  std::string text =
      "device,dtype,batch_size,median_ms,p90_ms,p99_ms,items_per_second,peak_tensor_bytes,transfer_ms,speedup,speedup_"
      "low,speedup_high,error,engine";
  const bool generates = !benchmark.cases.empty() && benchmark.cases.front().prompt_tokens;
  text += generates ? ",prompt_tokens,first_token_ms\n" : "\n";
  const auto number = [](const std::optional<double>& value) { return value ? format_number(*value, 6) : ""; };
  for (const BenchCase& result : benchmark.cases) {
    const auto time = [&](double Latency::* field) { return result.latency ? number(*result.latency.*field) : ""; };
    const auto speedup = [&](auto Ratio::* field) { return result.speedup ? number(*result.speedup.*field) : ""; };
    text += join({result.device, result.dtype, std::to_string(result.batch_size), time(&Latency::median_ms),
                  time(&Latency::p90_ms), time(&Latency::p99_ms), number(result.items_per_second),
                  result.peak_tensor_bytes ? std::to_string(*result.peak_tensor_bytes) : "", number(result.transfer_ms),
                  speedup(&Ratio::value), speedup(&Ratio::low), speedup(&Ratio::high),
                  result.error ? csv_text(result.error->message) : "", result.engine},
                 ",");
    text += generates ? concat(',', result.prompt_tokens.value_or(0), ',', number(result.first_token_ms), '\n') : "\n";
  }
  return text;
}

}  // namespace mpsrun
