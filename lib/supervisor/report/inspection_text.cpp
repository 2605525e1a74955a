#include "report/inspection_text.h"

#include <algorithm>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

constexpr size_t most_modules = 24;
constexpr size_t line_width = 100;

std::string with_commas(int64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

Rows wrapped(const std::vector<std::string>& items) {
  Rows rows;
  for (const std::string& item : items) {
    if (!rows.empty()) rows.back()[0].text += ',';
    if (rows.empty() || rows.back()[0].text.size() + item.size() > line_width) {
      rows.push_back({{item}});
    } else {
      rows.back()[0].text += ' ' + item;
    }
  }
  return rows;
}

// "3", "1..64", "any", or "x.shape[0] + 1"
std::string describe_size(const AcceptedSize& size) {
  if (!size.equals.empty()) return size.equals;
  if (!size.min && !size.max) return "any";
  if (size.min == size.max) return concat(size.min.value_or(0));
  return concat(size.min.value_or(1), "..", size.max ? concat(*size.max) : "",
                size.step > 1 ? concat(" by ", size.step.value_or(1)) : "");
}

Rows accepted_rows(const Inspection& inspection) {
  Rows rows;
  for (const AcceptedInput& input : inspection.accepts.value_or(std::vector<AcceptedInput>())) {
    const std::string sizes = join(texts_of(input.sizes, describe_size));
    if (!input.dtype.empty()) {
      rows.push_back({{input.name}, {concat(input.dtype, " [", sizes, ']')}});
    } else {
      rows.push_back({{input.name}, {input.sizes.empty() ? input.value + " only" : "int " + sizes}});
    }
  }
  for (const std::string& condition : inspection.conditions.value_or(std::vector<std::string>()))
    rows.push_back({{"if " + excerpt(condition, 200), Style::Dim}});
  return rows;
}

size_t depth_of(const ModuleInfo& module) { return module.path.empty() ? 0 : split(module.path, '.').size(); }

Rows module_rows(const std::vector<ModuleInfo>& modules, bool complete) {
  const auto count_down_to = [&](size_t depth) {
    return static_cast<size_t>(
        std::ranges::count_if(modules, [&](const ModuleInfo& module) { return depth_of(module) <= depth; }));
  };
  size_t depth = 1;
  while (count_down_to(depth) < modules.size() && (complete || count_down_to(depth + 1) <= most_modules)) ++depth;

  Rows rows;
  for (const ModuleInfo& module : modules) {
    if (depth_of(module) > depth) continue;
    const std::string name = module.path.empty() ? "(model)" : split(module.path, '.').back();
    rows.push_back({{std::string(2 * depth_of(module), ' ') + name},
                    {module.type},
                    {module.parameters == 0 ? "" : with_commas(module.parameters), Style::Dim}});
  }
  if (rows.size() < modules.size())
    rows.push_back({{concat("and ", modules.size() - rows.size(), " below these (-v lists them)"), Style::Dim}});
  return rows;
}

}  // namespace

void add_file_sections(Page& page, const ModelInfo& model, const Inspection& inspection) {
  std::string file = concat(model.path, ": ", inspection.format,
                            inspection.exported_with.empty() ? "" : " of PyTorch " + inspection.exported_with, ", ",
                            format_bytes(inspection.file_bytes), ", saved on ", inspection.saved_on);
  if (inspection.saved_in_training_mode)
    file += *inspection.saved_in_training_mode ? " in training mode" : " in eval mode";
  page.section({"File", Style::Bold}, {{{file}}});
  Rows methods;
  for (const MethodInfo& method : inspection.methods) {
    methods.push_back({{method.signature + (method.returns.empty() ? "" : " -> " + method.returns),
                        method.name == model.method ? Style::Plain : Style::Dim}});
  }
  page.section({"Methods", Style::Bold}, methods);
  page.section({"Accepts", Style::Bold}, accepted_rows(inspection));
  page.section({"Missing", Style::Caution}, wrapped(inspection.missing_operators.value_or(std::vector<std::string>())));
}

void add_content_sections(Page& page, const Inspection& inspection, bool complete) {
  Rows weights;
  if (inspection.parameters) weights.push_back({{with_commas(*inspection.parameters) + " parameters"}});
  for (const WeightTotal& total : inspection.weights) {
    weights.push_back({{total.dtype},
                       {count_of(static_cast<size_t>(total.tensors), "tensor")},
                       {with_commas(total.elements) + " elements"},
                       {format_bytes(total.bytes)}});
  }
  page.section({"Weights", Style::Bold}, weights);
  page.section({"State", Style::Bold}, wrapped(inspection.state));

  std::vector<std::string> operators;
  std::vector<std::string> missing;
  for (const OperatorCount& entry : inspection.operators) {
    operators.push_back(concat(entry.op.starts_with("aten::") ? entry.op.substr(6) : entry.op, ' ', entry.count));
    if (!entry.on_mps) missing.push_back(entry.op);
  }
  Rows operator_rows = wrapped(operators);
  if (!missing.empty()) operator_rows.push_back({{"no MPS kernel: " + join(missing), Style::Caution}});
  page.section({"Operators", Style::Bold}, operator_rows);

  Rows extra;
  for (const ExtraFile& file : inspection.extra_files) extra.push_back({{file.name}, {format_bytes(file.bytes)}});
  page.section({"Extra", Style::Bold}, extra);
  page.section({"Modules", Style::Bold}, module_rows(inspection.modules, complete));

  if (inspection.code.empty()) {
    if (inspection.parameters) page.section({"Code", Style::Bold}, {{{"--code prints it", Style::Dim}}});
    return;
  }
  page.line({});
  for (const std::string& line : split(trim(inspection.code), '\n')) page.line({{line}});
}

}  // namespace mpsrun
