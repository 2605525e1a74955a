#include "data/tensor/containers.h"

#include <ATen/core/class_type.h>
#include <ATen/core/enum_type.h>
#include <ATen/core/function_schema.h>

#include "base/error.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"
#include "data/tensor/nested.h"
#include "data/tensor/schema.h"

namespace mpsrun {
namespace {

c10::IValue make_key(const std::string& text, const c10::TypePtr& type) {
  if (type->kind() == c10::TypeKind::StringType) return text;
  const auto number = parse_number(text);
  if (number && type->kind() == c10::TypeKind::FloatType) return number->toDouble();
  if (number && type->kind() == c10::TypeKind::IntType && number->isIntegral(false)) return number->toLong();
  throw Error(ExitCode::BadInput, concat("the key '", text, "' is not of type ", type_name(type)));
}

// Items by name where both they and the fields have names, otherwise in order.
std::vector<c10::IValue> make_fields(const c10::TypePtr& type, const std::vector<std::string>& fields,
                                     const std::vector<std::string>& keys, const MakeItem& make) {
  const auto types = type->containedTypes();
  if (keys.size() != types.size()) {
    throw Error(ExitCode::BadInput,
                concat(type_name(type), " has ", count_of(types.size(), "item"), ", not ", keys.size()));
  }
  std::vector<c10::IValue> items;
  for (size_t i = 0; i < types.size(); ++i) {
    size_t index = i;
    if (!fields.empty() && !keys[i].empty()) {
      index = static_cast<size_t>(std::ranges::find(keys, fields[i]) - keys.begin());
      if (index == keys.size())
        throw Error(ExitCode::BadInput, concat("its fields are ", join(fields), ", not ", join(keys)));
    }
    items.push_back(make(index, types[i], fields.empty() ? std::to_string(i) : fields[i]));
  }
  return items;
}

c10::IValue build_tuple(const c10::TupleTypePtr& type, const std::vector<std::string>& keys, const MakeItem& make) {
  if (!type->schema()) return c10::ivalue::Tuple::create(make_fields(type, {}, keys, make));
  std::vector<std::string> fields;
  for (const c10::Argument& field : type->schema()->arguments()) fields.push_back(field.name());
  return c10::ivalue::Tuple::createNamed(make_fields(type, fields, keys, make), type);
}

c10::IValue build_object(const c10::ClassTypePtr& type, const std::vector<std::string>& keys, const MakeItem& make) {
  std::vector<std::string> fields;
  for (const auto& attribute : type->getAttributes()) fields.push_back(attribute.getName());
  const std::vector<c10::IValue> items = make_fields(type, fields, keys, make);
  const auto object = c10::ivalue::Object::create(c10::StrongTypePtr(type->compilation_unit(), type), items.size());
  for (size_t i = 0; i < items.size(); ++i) object->setSlot(i, items[i]);
  return object;
}

bool names_a_class(const c10::TypePtr& type) {
  return type->kind() == c10::TypeKind::ClassType || type->kind() == c10::TypeKind::EnumType ||
         std::ranges::any_of(type->containedTypes(), names_a_class);
}

}  // namespace

bool is_container(const c10::TypePtr& type) {
  const c10::TypeKind kind = type->kind();
  return kind == c10::TypeKind::TupleType || kind == c10::TypeKind::ListType || kind == c10::TypeKind::DictType ||
         kind == c10::TypeKind::ClassType;
}

c10::IValue build_container(const c10::TypePtr& type, const std::vector<std::string>& keys, const MakeItem& make) {
  if (const auto tuple = type->cast<c10::TupleType>()) return build_tuple(tuple, keys, make);
  if (const auto object = type->cast<c10::ClassType>()) return build_object(object, keys, make);
  if (const auto list_type = type->cast<c10::ListType>()) {
    c10::impl::GenericList list(list_type->getElementType());
    for (size_t i = 0; i < keys.size(); ++i) list.push_back(make(i, list_type->getElementType(), std::to_string(i)));
    return list;
  }
  const auto dict_type = type->expect<c10::DictType>();
  c10::impl::GenericDict dict(dict_type->getKeyType(), dict_type->getValueType());
  for (size_t i = 0; i < keys.size(); ++i) {
    if (keys[i].empty()) throw Error(ExitCode::BadInput, type_name(type) + " needs a name for each item");
    dict.insert(make_key(keys[i], dict_type->getKeyType()), make(i, dict_type->getValueType(), keys[i]));
  }
  return dict;
}

c10::IValue with_classes_of(const c10::TypePtr& type, const c10::IValue& value) {
  if (value.isNone() || !names_a_class(type)) return value;
  if (type->kind() == c10::TypeKind::OptionalType) return with_classes_of(type->containedType(0), value);
  if (const auto enumeration = type->cast<c10::EnumType>()) {
    const auto holder = value.toEnumHolder();
    return c10::IValue(c10::make_intrusive<c10::ivalue::EnumHolder>(enumeration, holder->name(), holder->value()));
  }
  const auto items = items_of(value);
  if (!items || !is_container(type)) return value;
  std::vector<std::string> keys;
  for (const auto& item : *items) keys.push_back(item.first);
  return build_container(type, keys, [&](size_t index, const c10::TypePtr& item_type, const std::string& /*key*/) {
    return with_classes_of(item_type, (*items)[index].second);
  });
}

}  // namespace mpsrun
