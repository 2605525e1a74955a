#include "graph/runtime/exceptions.h"

#include <torch/csrc/jit/runtime/jit_exception.h>

#include <regex>

#include "base/text.h"
#include "base/wording.h"
#include "graph/ir/file_access.h"
#include "graph/ir/source_lines.h"

namespace mpsrun {
namespace {

constexpr size_t longest_cause = 400;

}  // namespace

std::string message_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch ? from_torch->what_without_backtrace() : error.what();
}

Problem explain_exception(const std::exception& error) {
  const std::string text = message_of(error);
  std::string cause = text;
  if (const auto* raised = dynamic_cast<const torch::jit::JITException*>(&error)) {
    cause = raised->getOriginalMsg().value_or(text);
    const std::string type = raised->getPythonClassName().value_or("");
    if (!type.empty()) cause = concat(type.substr(type.rfind('.') + 1), ": ", cause);
  } else if (const size_t at = text.rfind("\nRuntimeError: "); at != std::string::npos) {
    cause = text.substr(text.find(' ', at) + 1);
  }
  return {.message = excerpt(first_line(cause), longest_cause), .where = where_in_traceback(text)};
}

Failure classify(const std::exception& error) {
  const std::string text = message_of(error);
  // A traceback quotes the model's code, in which any words may stand.
  const std::string cause = lowercase(explain_exception(error).message);
  for (const char* words : {"out of memory", "can't allocate memory", "bad_alloc", "invalid buffer size",
                            "insufficient memory", "[malloc]", "[metal::malloc]"}) {
    if (contains(cause, words)) return Failure::OutOfMemory;
  }
  if (contains(cause, "command buffer")) return Failure::LostCommandBuffer;
  // The interpreter keeps only the text of what an operator throws.
  if (contains(text, file_access_refusal)) return Failure::FileAccess;
  if (contains(text, "required keyword attribute 'value' is undefined")) return Failure::LostOneDnnWeights;
  if (contains(text, "Arguments for call are not valid")) return Failure::OtherSchema;
  if (contains(cause, "values that overlaps")) return Failure::SharedAttributes;
  return contains(cause, "type") ? Failure::MayBeAboutDtypes : Failure::Other;
}

std::optional<std::string> missing_kernel_in(const std::exception& error) {
  static const std::regex not_implemented(R"('(\w+::\w+)[.\w]*' is not currently implemented for the MPS)");
  const std::string text = message_of(error);
  std::smatch match;
  return std::regex_search(text, match, not_implemented) ? std::optional(match.str(1)) : std::nullopt;
}

std::optional<std::string> fallback_in_warning(const std::string& warning) {
  static const std::regex by_dispatcher(
      R"('(\w+::\w+)[.\w]*' is not currently supported on the MPS backend and will fall back)");
  static const std::regex by_kernel(R"(^([\w.]+): .*falling back to CPU)");
  const std::string line = excerpt(first_line(warning), longest_cause);
  std::smatch match;
  if (std::regex_search(line, match, by_dispatcher)) return match.str(1);
  return std::regex_search(line, match, by_kernel) ? std::optional("aten::" + replace_all(match.str(1), ".", "_"))
                                                   : std::nullopt;
}

std::optional<std::string> unknown_operator_in(const std::exception& error) {
  static const std::regex unknown_operator(R"(Unknown builtin op: (\w+)::(\w+))");
  static const std::regex unknown_class(R"(Unknown type name '__torch__\.torch\.classes\.(\w+)\.(\w+))");
  const std::string text = message_of(error);
  std::smatch match;
  if (!std::regex_search(text, match, unknown_operator) && !std::regex_search(text, match, unknown_class))
    return std::nullopt;
  return concat(match.str(1), "::", match.str(2));
}

}  // namespace mpsrun
