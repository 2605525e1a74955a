#include "values/bind.h"

#include <regex>

#include "protocol/text.h"
#include "values/containers.h"

namespace mpsrun {
namespace {

bool takes_container(const c10::TypePtr& type) {
  return is_container(type->kind() == c10::TypeKind::OptionalType ? type->containedType(0) : type);
}

bool takes_text(const c10::TypePtr& type) { return c10::StringType::get()->isSubtypeOf(*type); }

class Binder {
 public:
  Binder(const c10::FunctionSchema& schema, ValueReader& reader)
      : signature_(signature_of(schema)),
        parameters_(parameters_of(schema)),
        reader_(reader),
        values_(parameters_.size()) {}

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
      bind_file(read_tensors(*file), text);
      return;
    }
    std::smatch name;
    if (!as_text && std::regex_search(text, name, std::regex(R"(^([A-Za-z_][\w.]*)=)"))) {
      throw misfit(concat("there is no parameter named '", name.str(1), '\''));
    }
    bind_text(require_free(text), text);
  }

  const std::vector<std::optional<c10::IValue>>& values() const { return values_; }

 private:
  Error misfit(const std::string& cause) const { return {ExitCode::BadInput, cause, "The method is " + signature_}; }

  std::optional<size_t> index_of(std::string_view name) const {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i].name() == name) return i;
    }
    return std::nullopt;
  }

  size_t next_free() const {
    return static_cast<size_t>(std::ranges::find_if(values_, [](const auto& value) { return !value; }) -
                               values_.begin());
  }

  size_t require_free(const std::string& text) const {
    if (next_free() == values_.size()) throw misfit(concat("no parameter is left for '", text, '\''));
    return next_free();
  }

  void bind(size_t index, const std::function<c10::IValue(const c10::Argument&)>& read) {
    const std::string subject = "input " + parameters_[index].name();
    if (values_[index]) throw misfit(subject + " is given twice");
    try {
      values_[index] = read(parameters_[index]);
    } catch (const Error& error) {
      throw error.about(subject);
    } catch (const c10::Error& error) {
      throw Error(ExitCode::BadInput, first_line(error.what_without_backtrace())).about(subject);
    }
  }

  void bind_text(size_t index, const std::string& text) {
    bind(index,
         [&](const c10::Argument& parameter) { return reader_.from_text(text, parameter.type(), parameter.name()); });
  }

  void bind_tensors(size_t index, const std::vector<NamedTensor>& tensors, const std::string& file) {
    bind(index, [&](const c10::Argument& parameter) {
      return reader_.from_tensors(tensors, parameter.type(), parameter.name(), file);
    });
  }

  void bind_file(const std::vector<NamedTensor>& tensors, const std::string& file) {
    if (tensors.empty()) throw Error(ExitCode::BadInput, file + " holds no array");
    const auto unknown = std::ranges::find_if(
        tensors, [&](const NamedTensor& named) { return !named.name.empty() && !index_of(named.name); });
    const bool names_fit = unknown == tensors.end() && !tensors.back().name.empty();
    if (!names_fit && (tensors.size() == 1 || takes_container(parameters_[require_free(file)].type()))) {
      bind_tensors(require_free(file), tensors, file);
      return;
    }
    if (unknown != tensors.end()) throw misfit(concat(file, " holds '", unknown->name, "', which names no parameter"));
    for (const NamedTensor& named : tensors) {
      const auto index = index_of(named.name);
      bind_tensors(index ? *index : require_free(file), {named}, file);
    }
  }

  std::string signature_;
  std::vector<c10::Argument> parameters_;
  ValueReader& reader_;
  std::vector<std::optional<c10::IValue>> values_;
};

}  // namespace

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

std::vector<std::optional<c10::IValue>> bind_given(const c10::FunctionSchema& schema,
                                                   const std::vector<std::string>& inputs, ValueReader& reader) {
  Binder binder(schema, reader);
  std::vector<std::string> unnamed;
  for (const std::string& text : inputs) {
    if (!binder.bind_by_name(text)) unnamed.push_back(text);
  }
  for (const std::string& text : unnamed) binder.bind_in_order(text);
  return binder.values();
}

}  // namespace mpsrun
