#include "protocol/codec.h"

#include <cmath>

#include "base/json.h"
#include "base/text.h"
#include "base/wording.h"
#include "protocol/fields.h"

namespace mpsrun {
namespace {

template <class T>
bool is_absent(const T& value) {
  if constexpr (is_a<T, std::optional>) {
    return !value.has_value();
  } else if constexpr (std::is_same_v<T, std::string>) {
    return value.empty();
  } else {
    return false;
  }
}

template <class T>
Json write(const T& value) {
  if constexpr (Record<T>) {
    Json object = Json::object();
    fields(value, [&](const char* key, const auto& field) {
      if (!is_absent(field)) object[key] = write(field);
    });
    return object;
  } else if constexpr (is_a<T, std::vector>) {
    Json array = Json::array();
    for (const auto& item : value) array.push_back(write(item));
    return array;
  } else if constexpr (is_a<T, std::optional>) {
    return value ? write(*value) : Json();
  } else if constexpr (std::is_same_v<T, RawJson>) {
    return Json::parse(value.text);
  } else if constexpr (std::is_same_v<T, PlainValue>) {
    return std::visit([](const auto& held) { return write(held); }, value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::isfinite(value) ? Json(value) : Json(format_number(value));
  } else {
    return Json(value);
  }
}

// NaN and the infinities are written as text.
double read_number(const Json& json) {
  if (json.is_number()) return json.get<double>();
  const std::optional<double> number = json.is_string() ? parse_decimal(json.get<std::string>()) : std::nullopt;
  if (!number) throw Error(ExitCode::BadInput, print_json(json) + " is not a number");
  return *number;
}

PlainValue read_plain_value(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  return json.get<std::string>();
}

template <class T>
void read(const Json& json, T& value) {
  if constexpr (Record<T>) {
    fields(value, [&](const char* key, auto& field) {
      if (json.contains(key)) read(json.at(key), field);
    });
  } else if constexpr (is_a<T, std::vector>) {
    for (const Json& item : json) read(item, value.emplace_back());
  } else if constexpr (is_a<T, std::optional>) {
    read(json, value.emplace());
  } else if constexpr (std::is_same_v<T, RawJson>) {
    value.text = print_json(json);
  } else if constexpr (std::is_same_v<T, PlainValue>) {
    value = read_plain_value(json);
  } else if constexpr (std::is_same_v<T, double>) {
    value = read_number(json);
  } else {
    // The library would cast a fraction, however large.
    if (json.is_number_float()) throw Error(ExitCode::BadInput, print_json(json) + " is not a whole number");
    json.get_to(value);
  }
}

// CBOR, since paths and a model's strings need not be UTF-8.
template <class T>
std::string to_bytes(const T& record) {
  std::string bytes;
  Json::to_cbor(write(record), bytes);
  return bytes;
}

template <class T>
T from_bytes(std::string_view bytes) {
  T record;
  read(Json::from_cbor(bytes.begin(), bytes.end()), record);
  return record;
}

}  // namespace

std::string encode(const Order& order) { return to_bytes(order); }
std::string encode(const Event& event) { return to_bytes(event); }
Order decode_order(std::string_view bytes) { return from_bytes<Order>(bytes); }
Event decode_event(std::string_view bytes) { return from_bytes<Event>(bytes); }

std::string to_json_text(const Report& report) { return print_json(write(report), 2) + '\n'; }
std::string to_json_line(const Problem& problem) { return print_json(write(problem)); }
std::string to_json_line(const Findings& findings) { return print_json(write(findings)); }
std::string to_json_line(const std::vector<RankedClass>& classes) { return print_json(write(classes)); }
std::string to_json_line(const TaskAnswer& answer) { return print_json(write(answer)); }
std::string to_json_line(const Generation& generation) { return print_json(write(generation)); }
std::string to_json_line(const std::vector<OutputAgreement>& outputs) { return print_json(write(outputs)); }

std::string to_json_line(const PredictionSums& sums) { return print_json(write(sums)); }
std::string to_json_line(const Quantization& quantization) { return print_json(write(quantization)); }

PredictionSums prediction_sums_from_json(const Json& json) {
  PredictionSums sums;
  read(json, sums);
  return sums;
}

std::vector<OutputAgreement> agreements_from_json(const Json& json) {
  std::vector<OutputAgreement> outputs;
  read(json, outputs);
  return outputs;
}

TaskAnswer answer_from_json(const Json& json) {
  TaskAnswer answer;
  try {
    read(json, answer);
  } catch (const std::exception& error) {
    throw Error(ExitCode::BadInput, concat("its answer is damaged: ", error.what()));
  }
  return answer;
}

Quantization quantization_from_json(std::string_view text) {
  Quantization quantization;
  try {
    read(parse_json(text), quantization);
  } catch (const std::exception& error) {
    throw Error(ExitCode::BadInput, concat("it is damaged: ", error.what()));
  }
  return quantization;
}

Report report_from_json(std::string_view text) {
  const Json json = parse_json(text);
  if (!json.contains("schema") || !json.contains("exit_code"))
    throw Error(ExitCode::BadInput, "it is not a report of mpsrun");
  Report report;
  try {
    read(json, report);
  } catch (const std::exception& error) {
    throw Error(ExitCode::BadInput, concat("the report is damaged: ", error.what()));
  }
  if (report.schema != Report().schema)
    throw Error(ExitCode::BadInput, concat("its schema, ", report.schema, ", is from a later mpsrun"));
  return report;
}

}  // namespace mpsrun
