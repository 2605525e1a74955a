#include "tasks/arguments/usage_hint.h"

#include "base/escaping.h"
#include "base/text.h"
#include "data/inputs/bind.h"
#include "data/tensor/containers.h"
#include "data/tensor/schema.h"

namespace mpsrun {
namespace {

// SHAPE, INT, or for a container JSON with such blanks in it.
std::string blank_for(const c10::TypePtr& type, bool nested = false) {
  if (type->kind() == c10::TypeKind::OptionalType) return blank_for(type->containedType(0), nested);
  if (!is_container(type)) {
    static const std::map<c10::TypeKind, std::string> blanks{{c10::TypeKind::TensorType, "SHAPE"},
                                                             {c10::TypeKind::IntType, "INT"},
                                                             {c10::TypeKind::FloatType, "FLOAT"},
                                                             {c10::TypeKind::BoolType, "BOOL"},
                                                             {c10::TypeKind::StringType, "TEXT"}};
    const std::string blank = blanks.contains(type->kind()) ? blanks.at(type->kind()) : "VALUE";
    return nested ? concat('"', blank, '"') : blank;
  }
  const auto object = type->cast<c10::ClassType>();
  std::vector<std::string> items;
  for (const c10::TypePtr& item : type->containedTypes()) {
    items.push_back((object ? concat('"', object->getAttributeName(items.size()), "\":") : "") + blank_for(item, true));
  }
  if (type->kind() == c10::TypeKind::DictType) return concat("{\"KEY\":", items.back(), '}');
  return object ? concat('{', join(items, ","), '}') : concat('[', join(items, ","), ']');
}

}  // namespace

std::string usage_hint(const LoadedModel& model, const std::vector<std::string>& given,
                       const std::vector<std::string>& blanks) {
  const LoadOptions& options = model.options();
  std::string command = "mpsrun run " + shell_quote(options.name);
  if (options.method != "forward") command += " --method " + shell_quote(options.method);
  for (const std::string& library : options.libraries) command += " --load-library " + shell_quote(library);
  for (const std::string& input : given) command += " -i " + shell_quote(input);
  for (const c10::Argument& parameter : parameters_of(model.schema())) {
    if (std::ranges::count(blanks, parameter.name()) > 0)
      command += " -i " + shell_quote(concat(parameter.name(), '=', blank_for(parameter.type())));
  }
  return concat(
      "The method is ", signature_of(model.schema()), "\nComplete this: ", command,
      contains(command, "SHAPE") ? "\nA SHAPE is like 1x3x224x224 or 1x128:int64; a .npy file does too." : "");
}

}  // namespace mpsrun
