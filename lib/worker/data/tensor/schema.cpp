#include "data/tensor/schema.h"

#include <regex>

#include "base/text.h"

namespace mpsrun {

std::vector<c10::Argument> parameters_of(const c10::FunctionSchema& schema) {
  return {schema.arguments().begin() + 1, schema.arguments().end()};
}

std::string signature_of(const c10::FunctionSchema& schema) {
  std::vector<std::string> parts;
  for (const c10::Argument& parameter : parameters_of(schema)) {
    parts.push_back(concat(parameter.name(), ": ", type_name(parameter.type())));
    if (const auto& fallback = parameter.default_value()) {
      parts.back() += concat(" = ", fallback->isTensor() ? c10::IValue("...") : *fallback);
    }
  }
  return concat(schema.name(), '(', join(parts), ')');
}

std::string type_name(const c10::TypePtr& type) {
  static const std::regex package(R"(__torch__\.(\w+\.)*)");
  return std::regex_replace(type->annotation_str(), package, "");
}

}  // namespace mpsrun
