#include "session/profiling.h"

#include "base/json.h"
#include "base/text.h"
#include "base/wording.h"
#include "graph/ir/source_lines.h"
#include "graph/plan/rewriting.h"
#include "measure/timing/profile.h"
#include "measure/timing/timing.h"
#include "protocol/statistics.h"

namespace mpsrun {
namespace {

constexpr int runs = 5;

struct Slice {
  std::string op;
  std::string role;
  std::string module;
  std::string where;
  double ms = 0;
};

// Each operator's median over several runs, after one that warms up.
std::vector<TimedOperator> steady_steps(const Runner& runner) {
  std::vector<std::vector<TimedOperator>> all;
  for (int run = 0; run <= runs; ++run)
    all.push_back(time_operators(runner.program_in_use(), runner.device(), runner.adapted().inputs));
  std::vector<TimedOperator> steps = all.back();
  for (size_t i = 0; i < steps.size(); ++i) {
    std::vector<double> times;
    for (int run = 1; run <= runs; ++run) {
      if (i < all[run].size() && all[run][i].node == steps[i].node) times.push_back(all[run][i].ms);
    }
    steps[i].ms = quantile(times, 0.5);
  }
  return steps;
}

std::string role_of(const TimedOperator& step, const Runner& runner) {
  if (runner.device().is_cpu()) return {};
  if (step.starts_on_host != step.ends_on_host &&
      (step.node->kind() == c10::aten::to || op_name(*step.node) == "aten::cpu"))
    return "transfer";
  const auto is_it = [&](const Node* node) {
    return node->kind() == step.node->kind() && where_of(*node) == where_of(*step.node);
  };
  return step.ends_on_host && std::ranges::any_of(runner.adapted().constraints.on_host, is_it) ? "fallback" : "";
}

// A region is one evaluation, so its operators have no times of their own.
std::vector<Slice> foreign_slices_of(const LoadedModel& model, const Runner& runner) {
  std::vector<std::vector<CallPart>> all(runs);
  for (std::vector<CallPart>& steps : all) steps = runner.call_parts();
  std::vector<Slice> slices;
  std::map<const Node*, size_t> numbers;
  for (const CallPart& step : all.back()) {
    std::vector<double> times;
    for (const std::vector<CallPart>& steps : all) {
      if (slices.size() < steps.size()) times.push_back(steps[slices.size()].ms);
    }
    Slice slice{profiled_name(*step.node), step.is_fallback ? "fallback" : "",
                module_path_of(*step.node, model.modules()), where_of(*step.node), quantile(times, 0.5)};
    if (step.is_region) {
      const size_t number = numbers.try_emplace(step.node, numbers.size() + 1).first->second;
      slice.op = concat("region ", number, ", ", count_of(step.operators, "operator"),
                        slice.where.empty() ? "" : " from ", slice.where);
      slice.role = runner.device().engine().name;
      slice.module = "(regions)";
    }
    slices.push_back(slice);
  }
  return slices;
}

std::vector<Slice> slices_of(const LoadedModel& model, const Runner& runner) {
  if (!runner.call_parts().empty()) return foreign_slices_of(model, runner);
  std::vector<Slice> slices;
  for (const TimedOperator& step : steady_steps(runner)) {
    const std::string role = role_of(step, runner);
    const std::string copy = step.ends_on_host ? "copy to the CPU" : "copy to the device";
    std::string op = role == "transfer" ? copy : profiled_name(*step.node);
    if (op.ends_with('_') && !op.ends_with("__")) op.pop_back();
    slices.push_back({op, role, module_path_of(*step.node, model.modules()), where_of(*step.node), step.ms});
  }
  return slices;
}

void add_time(std::vector<ProfileRow>& rows, const std::string& name, const Slice& slice, const Device& device,
              bool with_role) {
  auto row = std::ranges::find(rows, name, &ProfileRow::name);
  if (row == rows.end()) row = rows.insert(row, {name});
  if (with_role && !slice.role.empty()) row->role = slice.role;
  ++(device.is_cpu() ? row->cpu_calls : row->device_calls);
  std::optional<double>& ms = device.is_cpu() ? row->cpu_ms : row->device_ms;
  if (device.is_timed()) ms = ms.value_or(0) + slice.ms;
}

void add_to_trace(const std::vector<Slice>& slices, const Device& device, std::vector<std::string>& events) {
  const int process = device.is_cpu() ? 1 : 2;
  events.push_back(concat(R"({"ph":"M","name":"process_name","pid":)", process, R"(,"args":{"name":)",
                          json_string(concat(device.label(), " (", device.info().name, ')')), "}}"));
  int64_t start_ns = 0;
  for (const Slice& slice : slices) {
    const int64_t duration_ns = std::llround(slice.ms * 1e6);
    events.push_back(
        concat(std::fixed, std::setprecision(3), R"({"ph":"X","tid":)", process, R"(,"pid":)", process, R"(,"name":)",
               json_string(slice.op), R"(,"cat":)", json_string(slice.role.empty() ? "operator" : slice.role),
               R"(,"ts":)", static_cast<double>(start_ns) / 1000, R"(,"dur":)", static_cast<double>(duration_ns) / 1000,
               R"(,"args":{"module":)", json_string(slice.module), R"(,"where":)", json_string(slice.where), "}}"));
    start_ns += duration_ns + 1;  // Slices that rounding makes overlap would be dropped.
  }
}

}  // namespace

Profiled profile_both(const LoadedModel& model, const Runner& cpu, const Runner& device) {
  Profile profile;
  std::vector<std::string> events;
  for (const Runner* runner : device.device().is_cpu() ? std::vector{&cpu} : std::vector{&cpu, &device}) {
    const std::vector<Slice> slices = slices_of(model, *runner);
    for (const Slice& slice : slices) {
      add_time(profile.operators, slice.op, slice, runner->device(), true);
      add_time(profile.modules, slice.module.empty() ? "(the model itself)" : slice.module, slice, runner->device(),
               false);
    }
    if (runner->device().is_timed()) add_to_trace(slices, runner->device(), events);
  }
  for (auto* rows : {&profile.operators, &profile.modules})
    std::ranges::stable_sort(*rows, std::greater(),
                             [](const ProfileRow& row) { return std::pair(row.device_ms, row.cpu_ms); });
  return {profile, concat(R"({"displayTimeUnit":"ms","traceEvents":[)", '\n', join(events, ",\n"), "\n]}\n")};
}

}  // namespace mpsrun
