#include "report/health_text.h"

#include <map>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

std::string gigabytes(int64_t bytes) { return format_number(static_cast<double>(bytes) / (1U << 30U)) + " GB"; }

Page::Row device_row(const DeviceHealth& device) {
  if (device.error) return {{device.type}, {"not usable", Style::Bad}, {device.error->message}};
  return {{device.type},
          {"usable", Style::Good},
          {concat(device.name, device.memory_bytes ? ", " + gigabytes(*device.memory_bytes) : "", "; ",
                  join(device.dtypes, " "))}};
}

Page::Row probes_row(const std::vector<FaultProbe>& probes) {
  const auto shown = std::ranges::count_if(probes, &FaultProbe::shows_fault);
  return {{""}, {""}, {concat("has ", shown, " of ", count_of(probes.size(), "known fault")), Style::Dim}};
}

// One row for each check and kind, unless all are asked for.
Rows self_test_rows(const DeviceHealth& device, const SelfTest& test, bool complete) {
  Rows rows{{{concat("on ", device.type, ", ", test.agreed, " checks agree with the CPU, ", test.refused,
                     " are refused as expected, and ", test.disagreements.size(), " disagree"),
              test.disagreements.empty() ? Style::Good : Style::Bad}}};
  std::map<std::pair<std::string, std::string>, size_t> counts;
  for (const Disagreement& entry : test.disagreements) ++counts[{entry.check, entry.kind}];
  for (const Disagreement& entry : test.disagreements) {
    const size_t count = complete ? 1 : std::exchange(counts[{entry.check, entry.kind}], 0);
    if (count == 0) continue;
    rows.push_back({{entry.kind, Style::Caution},
                    {entry.check},
                    {concat(entry.dtype, ", ", entry.layout, count > 1 ? concat(" and ", count - 1, " more") : "", ": ",
                            entry.message)}});
  }
  return rows;
}

Rows mlx_rows(const DeviceHealth& mlx, bool complete) {
  if (mlx.error) return {{{mlx.error->message, Style::Dim}}};
  const std::string place = mlx.emulated ? "the CPU" : mlx.type;
  Rows rows{{{concat(mlx.mlx_version, " is usable on ", place)}}};
  if (mlx.self_test)
    std::ranges::copy(self_test_rows({.type = place}, *mlx.self_test, complete), std::back_inserter(rows));
  return rows;
}

Rows model_rows(const SelfTest& test) {
  Rows rows;
  for (const ModelCheck& model : test.models.value_or(std::vector<ModelCheck>())) {
    rows.push_back({{model.family},
                    {model.device_ms ? format_time(*model.device_ms) : "not timed"},
                    {model.cpu_ms ? "CPU " + format_time(*model.cpu_ms) : ""},
                    {join(model.steps), Style::Dim}});
  }
  return rows;
}

}  // namespace

void add_health_sections(Page& page, const Report& report, bool complete) {
  if (!report.doctor || !report.machine) return;
  const Health& health = *report.doctor;
  page.section({"Machine", Style::Bold},
               {{{concat(report.machine->chip, ", ", gigabytes(health.memory_bytes), ", ", report.machine->os,
                         health.rosetta ? ", under Rosetta" : "")}},
                {{concat("libtorch ", report.libtorch, ", ", count_of(report.machine->threads, "thread"))}}});
  Rows variables;
  for (const auto& [name, value] : health.variables) variables.push_back({{concat(name, '=', value)}});
  page.section({"Variables", Style::Bold},
               variables.empty() ? Rows{{{"none of MPS's or Metal's is set", Style::Dim}}} : variables);
  Rows devices;
  for (const DeviceHealth& device : health.devices) {
    devices.push_back(device_row(device));
    if (device.probes && !device.emulated) devices.push_back(probes_row(*device.probes));
  }
  page.section({"Devices", Style::Bold}, devices);
  if (health.mlx) page.section({"MLX", Style::Bold}, mlx_rows(*health.mlx, complete));
  if (health.mlx && health.mlx->self_test) page.section({"On MLX", Style::Bold}, model_rows(*health.mlx->self_test));
  for (const DeviceHealth& device : health.devices) {
    if (!device.self_test) continue;
    page.section({"Self-test", Style::Bold}, self_test_rows(device, *device.self_test, complete));
    page.section({"Models", Style::Bold}, model_rows(*device.self_test));
  }
}

}  // namespace mpsrun
