#include "report/summary.h"

#include <algorithm>

#include "base/escaping.h"
#include "base/text.h"
#include "base/wording.h"
#include "report/answer_text.h"
#include "report/findings_text.h"
#include "report/health_text.h"
#include "report/inspection_text.h"
#include "report/quantization_text.h"
#include "report/speed_text.h"

namespace mpsrun {
namespace {

constexpr size_t most_leaves = 8;

void shorten(Rows& rows, const SummaryOptions& options) {
  if (options.complete || rows.size() <= most_leaves + 1) return;
  const size_t hidden = rows.size() - most_leaves;
  rows.resize(most_leaves);
  rows.push_back({{concat("and ", hidden, " more (-v lists them)"), Style::Dim}});
}

std::string format_value(const PlainValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* integer = std::get_if<int64_t>(&value)) return std::to_string(*integer);
  if (const auto* number = std::get_if<double>(&value)) return format_number(*number, 4);
  return std::get<std::string>(value);
}

std::string describe_contents(const ValueInfo& info) {
  if (!info.source.empty()) return info.detail.empty() ? info.source : concat(info.source, ": ", info.detail);
  if (info.preview) return concat('[', join(texts_of(*info.preview, format_value)), ']');
  if (!info.min || !info.mean || !info.max) return {};
  return concat("min ", format_number(*info.min, 4), ", mean ", format_number(*info.mean, 4), ", max ",
                format_number(*info.max, 4));
}

Rows value_rows(const std::vector<ValueInfo>& values, const SummaryOptions& options) {
  Rows rows;
  for (const ValueInfo& info : values) {
    const std::string form = info.shape ? concat(info.dtype, ' ', format_shape(*info.shape))
                                        : concat(info.type, info.value ? ' ' + format_value(*info.value) : "");
    rows.push_back({{info.name}, {form}, {describe_contents(info), info.source.empty() ? Style::Plain : Style::Dim}});
  }
  shorten(rows, options);
  return rows;
}

Rows top_rows(const std::vector<ValueInfo>& outputs, const SummaryOptions& options) {
  constexpr int64_t most_rows = 3;
  const auto ranked = std::ranges::count_if(outputs, [](const ValueInfo& info) { return info.top.has_value(); });
  Rows rows;
  for (const ValueInfo& info : outputs) {
    for (const RankedClass& entry : info.top.value_or(std::vector<RankedClass>())) {
      if (entry.row >= most_rows && !options.complete) {
        rows.push_back({{"and more rows (-v lists them)", Style::Dim}});
        break;
      }
      rows.push_back(
          {{std::string(trim(concat(ranked > 1 ? info.name : "", entry.row ? concat(" row ", *entry.row) : "")))},
           {entry.probability ? format_number(*entry.probability * 100) + '%' : ""},
           {entry.label, Style::Bold},
           {concat("class ", entry.index), Style::Dim}});
    }
  }
  return rows;
}

Rows batch_rows(const BatchSummary& batch) {
  std::vector<std::string> parts{
      concat(count_of(batch.items - batch.resumed, "item"), " in ", format_number(batch.seconds), " s")};
  if (batch.resumed > 0) parts.push_back(concat(batch.resumed, " from before"));
  parts.push_back(concat(batch.checked, " checked against the CPU"));
  if (batch.failed > 0) parts.push_back(concat(batch.failed, " failed"));
  return {{{join(parts), batch.failed > 0 ? Style::Bad : Style::Good}}};
}

std::string describe_error(const LeafComparison& leaf) {
  if (!leaf.max_abs_error || !leaf.atol || !leaf.rtol) return {};
  return concat("largest error ", format_number(*leaf.max_abs_error, 2), " (atol ", format_number(*leaf.atol, 2),
                ", rtol ", format_number(*leaf.rtol, 2), ')');
}

Page::Row leaf_row(const LeafComparison& leaf) {
  std::vector<std::string> parts;
  if (!leaf.message.empty()) parts.push_back(leaf.message);
  if (leaf.max_abs_error) parts.push_back(describe_error(leaf));
  if (leaf.status == Status::Mismatch && leaf.passing_atol) {
    parts.push_back(concat("--atol ", format_number(*leaf.passing_atol, 2), " would pass"));
  }
  return {{leaf.name}, {parts.empty() ? "identical" : join(parts, "; ")}};
}

Rows comparison_rows(const Comparison& comparison, Baseline baseline, const SummaryOptions& options) {
  std::vector<LeafComparison> leaves;
  std::ranges::copy_if(comparison.outputs, std::back_inserter(leaves),
                       [&](const LeafComparison& leaf) { return leaf.against == baseline; });
  if (leaves.empty()) return {};
  const auto any = [&](Status status) { return std::ranges::count(leaves, status, &LeafComparison::status) > 0; };
  const std::string other = baseline == Baseline::Cpu ? "the CPU" : "the expected outputs";

  Rows rows{{{"not compared with " + other, Style::Caution}}};
  if (any(Status::Mismatch)) {
    rows = {{{"DIFFERS from " + other, Style::Bad}}};
  } else if (any(Status::Match)) {
    rows = {{{concat("matches ", other, ", at ", comparison.precision, " precision"), Style::Good}}};
  }
  std::ranges::stable_partition(leaves, [](const LeafComparison& leaf) { return leaf.status == Status::Mismatch; });
  std::ranges::transform(leaves, std::back_inserter(rows), leaf_row);
  shorten(rows, options);
  if (comparison.kernels_checked && baseline == Baseline::Cpu && !any(Status::Mismatch))
    rows.push_back({{concat(count_of(*comparison.kernels_checked, "kernel"), " checked one by one"), Style::Dim}});
  return rows;
}

std::string describe_layout(const TensorLayout& layout) {
  return concat(layout.dtype, ' ', format_shape(layout.shape), ", strides (", join(texts_of(layout.strides)), ')',
                layout.offset == 0 ? "" : concat(", offset ", layout.offset));
}

Rows divergence_rows(const Report& report, const SummaryOptions& options) {
  if (!report.operators_checked) return {};
  if (!report.divergence)
    return {{{concat("all ", *report.operators_checked, " operator calls agree with the CPU, given the same inputs"),
              Style::Good}}};
  const Divergence& first = *report.divergence;
  Rows rows{{{concat(first.op, ": ", first.message), Style::Bad}}};
  if (!first.module.empty()) rows.push_back({{"module"}, {first.module}});
  if (!first.where.empty()) rows.push_back({{"line"}, {first.where}});
  if (first.max_abs_error) rows.push_back({{"error"}, {"up to " + format_number(*first.max_abs_error, 2)}});
  for (const TensorLayout& layout : first.inputs) rows.push_back({{"input"}, {describe_layout(layout)}});
  for (const TensorLayout& layout : first.outputs) rows.push_back({{"output"}, {describe_layout(layout)}});
  shorten(rows, options);
  return rows;
}

Rows check_rows(const Report& report) {
  if (!report.check) return {};
  const CheckResult& check = *report.check;
  std::string run = check.run_works ? "works" : "fails";
  if (!check.run_works_with.empty()) run = concat("works only with ", check.run_works_with);
  const std::string verdict =
      concat("mpsrun run ", run, ", and a plain .to(\"mps\") ", check.plain_works ? "works" : "fails",
             check.ran ? ", under MPS's rules" : ", as far as a scan can tell");
  return {{{verdict, report.exit_code == ExitCode::Success ? Style::Good : Style::Bad}},
          {{concat("The plain way is ", check.plain_move, '.'), Style::Dim}}};
}

std::string describe_device(const DeviceInfo& device, const std::optional<EngineInfo>& engine) {
  std::string text = concat(device.type, " (", device.name, ')');
  if (engine && engine->name == "mlx")
    text += concat(" with MLX ", engine->version, device.emulated ? ", on the CPU" : "");
  return text;
}

}  // namespace

std::string render_summary(const Report& report, const SummaryOptions& options) {
  Page page(options.colour);
  const bool has_met_model = report.model && (report.inputs || report.check || report.inspection || report.batch);
  if (!has_met_model && !report.doctor && !report.compare && report.task.empty()) return {};
  const auto section = [&](const std::string& title, const Rows& rows, Style style = Style::Bold) {
    page.section({title, style}, rows);
  };
  add_health_sections(page, report, options.complete);
  add_compare_sections(page, report);
  if (!report.task.empty()) section("Task", {{{report.task}}});
  if (report.model && report.inspection) {
    add_file_sections(page, *report.model, *report.inspection);
  } else if (report.model) {
    section("Model", {{{concat(report.model->path, ": ", report.model->signature)}}});
  }
  if (report.device) section("Device", {{{describe_device(*report.device, report.engine)}}});
  if (report.inputs) section("Inputs", value_rows(*report.inputs, options));
  if (report.outputs) section("Outputs", value_rows(*report.outputs, options));
  if (report.outputs) section("Top", top_rows(*report.outputs, options));
  if (report.answer) section("Answer", answer_rows(*report.answer));
  if (report.generation) section("Tokens", generation_rows(*report.generation));
  if (report.quantization) add_quantization_sections(page, *report.quantization);
  section("Notes", finding_rows(report.findings, Severity::Note, options.complete));
  section("Repaired", finding_rows(report.findings, Severity::Repaired, options.complete), Style::Good);
  section("Warnings", finding_rows(report.findings, Severity::Warning, options.complete), Style::Caution);
  if (report.comparison) {
    for (const Baseline baseline : {Baseline::Cpu, Baseline::Expected})
      section("Check", comparison_rows(*report.comparison, baseline, options));
  }
  section("Diff", divergence_rows(report, options));
  add_speed_sections(page, report, options.complete);
  if (report.repair_flags) section("Repeat", {{{"with " + join(texts_of(*report.repair_flags, shell_quote), " ")}}});
  if (report.batch && !report.compare) section("Batch", batch_rows(*report.batch));
  if (report.batch && !report.batch->results.empty()) section("Saved", {{{report.batch->results}}});
  section("Verdict", check_rows(report));
  if (!report.saved.empty()) section("Saved", {{{report.saved}}});
  if (report.inspection) add_content_sections(page, *report.inspection, options.complete);
  return page.text();
}

std::string render_error(const Report& report, const SummaryOptions& options) {
  if (!report.error) return {};
  const Problem& problem = *report.error;
  Page page(options.colour);
  page.line({{"error: ", Style::Bad}, {problem.message}});
  if (!problem.where.empty()) page.line({{"  at " + problem.where}});
  for (const Page::Row& row : finding_rows(report.findings, Severity::Error, options.complete))
    page.line({{"  "}, row.front()});
  if (problem.fails_on_cpu) {
    page.line({{*problem.fails_on_cpu ? "  It fails on the CPU too, so no GPU is to blame."
                                      : "  The same call works on the CPU."}});
  }
  if (!problem.hint.empty()) {
    for (const std::string& line : split(problem.hint, '\n')) page.line({{"  " + line}});
  }
  return page.text();
}

}  // namespace mpsrun
