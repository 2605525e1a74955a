#include "data/inputs/bind.h"

#include <nlohmann/json.hpp>
#include <regex>

#include "base/text.h"
#include "base/wording.h"
#include "data/inputs/told_rate.h"
#include "data/tensor/containers.h"
#include "data/tensor/dtype.h"
#include "data/tensor/schema.h"

namespace mpsrun {
namespace {

bool takes_container(const c10::TypePtr& type) {
  return is_container(type->kind() == c10::TypeKind::OptionalType ? type->containedType(0) : type);
}

bool takes_text(const c10::TypePtr& type) { return c10::StringType::get()->isSubtypeOf(*type); }

class Binder {
 public:
  Binder(const c10::FunctionSchema& schema, ValueReader& reader)
      : schema_(schema), parameters_(parameters_of(schema)), reader_(reader), values_(parameters_.size()) {}

  // Returns false if the text names no parameter.
  bool bind_by_name(const std::string& text) {
    const size_t equals = text.find('=');
    const auto index = equals == std::string::npos ? std::nullopt : index_of(trim(text.substr(0, equals)));
    if (index) bind_text(*index, text.substr(equals + 1));
    return index.has_value();
  }

  void bind_in_order(const std::string& text) {
    const auto file = file_named_by(text);
    const size_t free = next_free();
    const bool as_text = free < values_.size() && takes_text(parameters_[free].type());
    if (file && !as_text && !parse_tensor_spec(text) && !parse_number(text)) {
      bind_data(DataFile(*file), text);
      return;
    }
    const std::string start = excerpt(text);
    std::smatch name;
    if (!as_text && std::regex_search(start, name, std::regex(R"(^([A-Za-z_][\w.]*)=)"))) {
      throw misfit(concat("there is no parameter named '", name.str(1), '\''));
    }
    bind_text(require_free(text), text);
  }

  void bind_data(const DataFile& file, const std::string& path) {
    if (file.content() == Content::Tensors) {
      bind_by_names(about(path, [&] { return file.tensors(); }), path);
      return;
    }
    if (file.content() == Content::JsonText && about(path, [&] { return names_parameters(file.json()); })) {
      about(path, [&] { bind_object(file.json()); });
      return;
    }
    bind(require_free(path), [&](const c10::Argument& parameter) {
      return reader_.from_data(file, parameter.type(), parameter.name(), path);
    });
  }

  void bind_row(const TableRow& row) {
    bind(require_free("a row"), [&](const c10::Argument& parameter) {
      if (!c10::TensorType::get()->isSubtypeOf(*parameter.type()))
        throw misfit("a row of numbers is no " + type_name(parameter.type()));
      return reader_.from_row(row, parameter.name());
    });
  }

  void bind_object(const Json& inputs) {
    for (const auto& item : inputs.items()) {
      const auto index = index_of(item.key());
      if (!index) throw misfit(concat("there is no parameter named '", item.key(), '\''));
      bind(*index, [&](const c10::Argument& parameter) {
        return reader_.from_json(item.value(), parameter.type(), parameter.name());
      });
    }
  }

  // What is bound in order passes this parameter by.
  void pass_by(size_t index) { passed_.insert(index); }

  void pass_by(const Given& taken) {
    for (size_t i = 0; i < taken.size(); ++i) {
      if (taken[i]) pass_by(i);
    }
  }

  size_t next_free() const {
    size_t index = 0;
    while (index < values_.size() && (values_[index] || passed_.contains(index))) ++index;
    return index;
  }

  const Given& values() const { return values_; }

 private:
  Error misfit(const std::string& cause) const {
    return {ExitCode::BadInput, cause, "The method is " + signature_of(schema_)};
  }

  std::optional<size_t> index_of(std::string_view name) const {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i].name() == name) return i;
    }
    return std::nullopt;
  }

  bool names_parameters(const Json& json) const {
    const auto names_one = [&](const auto& item) { return index_of(item.key()).has_value(); };
    return json.is_object() && !json.empty() && std::all_of(json.items().begin(), json.items().end(), names_one);
  }

  size_t require_free(const std::string& text) const {
    if (next_free() == values_.size()) throw misfit(concat("no parameter is left for '", excerpt(text), '\''));
    return next_free();
  }

  void bind(size_t index, const std::function<c10::IValue(const c10::Argument&)>& read) {
    const std::string subject = "input " + parameters_[index].name();
    if (values_[index]) throw misfit(subject + " is given twice");
    try {
      values_[index] = read(parameters_[index]);
    } catch (const Error& error) {
      throw error.about(subject);
    } catch (const std::exception& error) {
      throw Error(ExitCode::BadInput, first_line(error.what())).about(subject);
    }
  }

  void bind_text(size_t index, const std::string& text) {
    bind(index,
         [&](const c10::Argument& parameter) { return reader_.from_text(text, parameter.type(), parameter.name()); });
  }

  void bind_tensors(size_t index, const Leaves& tensors, const std::string& file) {
    bind(index, [&](const c10::Argument& parameter) {
      return reader_.from_leaves(tensors, parameter.type(), parameter.name(), file);
    });
  }

  void bind_by_names(const Leaves& tensors, const std::string& file) {
    if (tensors.empty()) throw Error(ExitCode::BadInput, file + " holds no array");
    const auto unknown =
        std::ranges::find_if(tensors, [&](const Leaf& named) { return !named.name.empty() && !index_of(named.name); });
    const bool names_fit = unknown == tensors.end() && !tensors.back().name.empty();
    if (!names_fit && (tensors.size() == 1 || takes_container(parameters_[require_free(file)].type()))) {
      bind_tensors(require_free(file), tensors, file);
      return;
    }
    if (unknown != tensors.end()) throw misfit(concat(file, " holds '", unknown->name, "', which names no parameter"));
    for (const Leaf& named : tensors) {
      const auto index = index_of(named.name);
      bind_tensors(index ? *index : require_free(file), {{named.value.isTensor() ? named.name : "", named.value}},
                   file);
    }
  }

  const c10::FunctionSchema& schema_;
  std::vector<c10::Argument> parameters_;
  ValueReader& reader_;
  Given values_;
  std::set<size_t> passed_;
};

}  // namespace

Given bind_given(const c10::FunctionSchema& schema, const std::vector<std::string>& inputs, ValueReader& reader,
                 bool keep_first_free) {
  Binder binder(schema, reader);
  std::vector<std::string> unnamed;
  for (const std::string& text : inputs) {
    if (!binder.bind_by_name(text)) unnamed.push_back(text);
  }
  if (keep_first_free) binder.pass_by(binder.next_free());
  for (const std::string& text : unnamed) binder.bind_in_order(text);
  Given given = binder.values();
  convert_to_told_rate(schema, given, reader);
  return given;
}

Given bind_file(const c10::FunctionSchema& schema, const Given& taken, const DataFile& file, const std::string& path,
                ValueReader& reader) {
  Binder binder(schema, reader);
  binder.pass_by(taken);
  binder.bind_data(file, path);
  return binder.values();
}

Given bind_row(const c10::FunctionSchema& schema, const Given& taken, const TableRow& row, ValueReader& reader) {
  Binder binder(schema, reader);
  binder.pass_by(taken);
  binder.bind_row(row);
  return binder.values();
}

Given bind_record(const c10::FunctionSchema& schema, const Json& inputs, ValueReader& reader) {
  Binder binder(schema, reader);
  binder.bind_object(inputs);
  return binder.values();
}

}  // namespace mpsrun
