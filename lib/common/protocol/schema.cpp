#include "protocol/schema.h"

#include "base/json.h"
#include "protocol/fields.h"

namespace mpsrun {
namespace {

template <class T>
Json schema_of();

// Later releases may add kinds of finding, so the schema does not list them.
template <class T>
constexpr bool is_text = std::is_same_v<T, std::string> || std::is_same_v<T, FindingKind>;

// Later releases may add keys, so others are allowed.
template <class T>
Json schema_of_record() {
  Json schema{{"type", "object"}, {"properties", Json::object()}, {"required", Json::array()}};
  const T record{};
  fields(record, [&]<class Field>(const char* key, const Field& /*field*/) {
    schema["properties"][key] = schema_of<Field>();
    if (!is_a<Field, std::optional> && !is_text<Field>) schema["required"].push_back(key);
  });
  return schema;
}

// An unknown enumerator gets the first one's name.
template <class T>
Json names_of() {
  Json names = Json::array({T()});
  for (uint8_t i = 1; Json(static_cast<T>(i)) != names.front(); ++i) names.push_back(static_cast<T>(i));
  return names;
}

template <class T>
Json schema_of() {
  if constexpr (std::is_same_v<T, Report>) {
    return {{"$ref", "#"}};
  } else if constexpr (Record<T>) {
    return schema_of_record<T>();
  } else if constexpr (is_a<T, std::optional>) {
    return schema_of<typename T::value_type>();
  } else if constexpr (is_a<T, std::vector>) {
    return {{"type", "array"}, {"items", schema_of<typename T::value_type>()}};
  } else if constexpr (std::is_same_v<T, RawJson>) {
    return {{"type", "object"}, {"required", {"id"}}};
  } else if constexpr (std::is_same_v<T, PlainValue>) {
    return {{"type", {"boolean", "number", "string"}}};
  } else if constexpr (std::is_same_v<T, double>) {
    return {{"$ref", "#/$defs/number"}};
  } else if constexpr (std::is_same_v<T, bool>) {
    return {{"type", "boolean"}};
  } else if constexpr (std::is_integral_v<T> || std::is_same_v<T, ExitCode>) {
    return {{"type", "integer"}};
  } else if constexpr (std::is_enum_v<T> && !is_text<T>) {
    return {{"enum", names_of<T>()}};
  } else {
    static_assert(is_text<T>);
    return {{"type", "string"}};
  }
}

}  // namespace

std::string report_schema() {
  Json schema{{"$schema", schema_dialect}, {"title", "A report of mpsrun"}};
  schema.update(schema_of_record<Report>());
  schema["properties"]["schema"] = {{"const", Report().schema}};
  schema["$defs"]["number"] =
      Json::parse(R"({"anyOf": [{"type": "number"}, {"enum": ["NaN", "Infinity", "-Infinity"]}]})");
  return print_json(schema, 1) + '\n';
}

}  // namespace mpsrun
