#include "batch/results_array.h"

#include <nlohmann/json.hpp>

#include "base/npy_header.h"
#include "base/text.h"
#include "base/whole_file.h"
#include "base/wording.h"
#include "batch/line_reader.h"
#include "protocol/report.h"

namespace mpsrun {
namespace {

// An item's own batch dimension gives way to the array's.
std::vector<int64_t> row_shape(const Json& output) {
  std::vector<int64_t> shape = sizes_in(output, "shape");
  if (!shape.empty() && shape.front() == 1) shape.erase(shape.begin());
  return shape;
}

// Smaller floats are widened to float32, and integers to int64.
std::string npy_type_of(const Json& output) {
  const std::string dtype = text_of(output.at("dtype"));
  if (dtype == "float64") return "<f8";
  if (contains(dtype, "float")) return "<f4";
  if (dtype == "bool") return "|b1";
  if (contains(dtype, "int") && dtype != "uint64") return "<i8";
  throw Error(ExitCode::BadInput, concat("one array of results cannot hold ", dtype),
              "--output-dir saves each output as a file.");
}

template <class Number>
void append_number(std::string& bytes, Number number) {
  bytes.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append_values(std::string& bytes, const Json& values, const std::string& type) {
  if (values.is_array()) {
    for (const Json& value : values) append_values(bytes, value, type);
  } else if (type == "|b1") {
    append_number(bytes, values.get<bool>());
  } else if (type == "<i8") {
    append_number(bytes, values.get<int64_t>());
  } else {
    const double number = values.is_string() ? parse_decimal(text_of(values)).value_or(NAN) : values.get<double>();
    type == "<f8" ? append_number(bytes, number) : append_number(bytes, static_cast<float>(number));
  }
}

// Quotes inside a string are escaped, so this can only be the key.
bool has_outputs(const std::string& line) {
  return line.starts_with(R"({"id":")") ? contains(line, R"(,"outputs":[)") : Json::parse(line).contains("outputs");
}

int64_t count_rows(const std::string& path) {
  int64_t count = 0;
  LineReader lines(path);
  while (const auto line = lines.next()) count += has_outputs(*line) ? 1 : 0;
  return count;
}

}  // namespace

const Json& array_output_in(const Json& line, const std::string& name) {
  const Json& outputs = line.at("outputs");
  const auto name_of_output = [](const Json& output) { return text_of(output.at("name")); };
  const auto found = std::ranges::find_if(outputs, [&](const Json& output) {
    return name.empty() ? outputs.size() == 1 : names_output(name, name_of_output(output));
  });
  if (found == outputs.end()) {
    throw Error(ExitCode::BadInput,
                name.empty() ? "one array holds one output, and the model has several"
                             : concat("the model has no output '", name, '\''),
                concat("--array-output names one of ", list_some(texts_of(outputs, name_of_output), 8), '.'));
  }
  if (!found->contains("values"))
    throw Error(ExitCode::BadInput, name_of_output(*found) + " is no tensor, so it makes no array");
  npy_type_of(*found);
  return *found;
}

void write_results_array(const ResultFiles& files, const std::string& output_name) {
  const std::string& lines = files.journal;
  const int64_t count = count_rows(lines);
  const WholeFile rows(files.results, files.main());
  const WholeFile ids(files.ids, files.main());
  std::optional<std::pair<std::vector<int64_t>, std::string>> first;
  LineReader reader(lines);
  while (const auto text = reader.next()) {
    const Json line = Json::parse(*text);
    if (!line.contains("outputs")) continue;
    const Json& output = array_output_in(line, output_name);
    const std::pair form(row_shape(output), npy_type_of(output));
    ids.append((first ? ",\n" : "[\n") + print_json(line.at("id")));
    if (!first) {
      first = form;
      std::vector<int64_t> shape = form.first;
      shape.insert(shape.begin(), count);
      rows.append(npy_header(form.second, shape));
    }
    if (form != *first) {
      throw Error(ExitCode::BadInput,
                  concat("item ", print_json(line.at("id")), " gives ", format_shape(form.first), " and the first ",
                         format_shape(first->first), ", so they make no array"),
                  concat("All results are in ", lines, '.'));
    }
    std::string bytes;
    append_values(bytes, output.at("values"), form.second);
    rows.append(bytes);
  }
  if (!first) rows.append(npy_header("<f4", {0}));
  ids.append(first ? "\n]\n" : "[]\n");
  ids.commit();
  rows.commit();
}

}  // namespace mpsrun
