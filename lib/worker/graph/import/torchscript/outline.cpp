#include "graph/import/torchscript/outline.h"

#include <torch/csrc/jit/runtime/operator.h>

#include <regex>

#include "base/text.h"

namespace mpsrun::torchscript {
namespace {

// The pickle starts with the top module's class: two bytes, 'c', and two lines.
std::string code_of_top_class(const ZipReader& archive) {
  const std::vector<std::string> lines = split(archive.read(archive.top_folder() + "data.pkl").substr(3, 1000), '\n');
  const std::string file = concat(archive.top_folder(), "code/", replace_all(lines.at(0), ".", "/"), ".py");
  const std::string code = '\n' + archive.read(file);
  const size_t start = std::min(code.find(concat("\nclass ", lines.at(1), '(')), code.size());
  return code.substr(start, code.find("\nclass ", start + 1) - start);
}

}  // namespace

std::vector<MethodInfo> methods_in_code(const ZipReader& archive) {
  static const std::regex definition(R"(^  def (\w+)\(self[^,)]*(?:, )?(.*)\) -> (.*):$)");
  std::vector<MethodInfo> methods;
  for (const std::string& line : split(replace_all(code_of_top_class(archive), ",\n    ", ", "), '\n')) {
    std::smatch match;
    // std::regex recurses on each character.
    if (line.size() < 4096 && std::regex_match(line, match, definition))
      methods.push_back({match[1], concat(match[1], '(', match[2], ')'), match[3]});
  }
  return methods;
}

std::vector<std::string> missing_operators_in_code(const ZipReader& archive) {
  static const std::regex call(R"(\b(?:ops\.(\w{1,100})|torch)\.(\w{1,200})\()");
  std::set<std::string> missing;
  for (const std::string& file : archive.names()) {
    if (!file.starts_with(archive.top_folder() + "code/") || !file.ends_with(".py")) continue;
    const std::string code = archive.read(file);
    for (std::sregex_iterator match(code.begin(), code.end(), call); match != std::sregex_iterator(); ++match) {
      const std::string op = concat((*match)[1].matched ? match->str(1) : "aten", "::", match->str(2));
      const bool is_built_in = op.starts_with("prim::") || op == "aten::device";
      if (!is_built_in && torch::jit::getAllOperatorsFor(c10::Symbol::fromQualString(op)).empty()) missing.insert(op);
    }
  }
  return {missing.begin(), missing.end()};
}

}  // namespace mpsrun::torchscript
