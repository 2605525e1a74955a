#include "data/inputs/value_reader.h"

#include <ATen/core/enum_type.h>
#include <c10/util/ScopeExit.h>

#include <climits>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/file.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/formats/image.h"
#include "data/formats/json_file.h"
#include "data/formats/json_values.h"
#include "data/formats/table.h"
#include "data/inputs/media.h"
#include "data/tensor/containers.h"
#include "data/tensor/dtype.h"
#include "data/tensor/schema.h"

namespace mpsrun {
namespace {

using c10::TypeKind;

constexpr int deepest_files = 4;

constexpr const char* quoting_hint =
    R"(Put single quotes around it, and straight double quotes around its strings: '["1x4", "a.npy"]'.)";

Error not_a(const std::string& text, const c10::TypePtr& type, const std::string& hint = {}) {
  return {ExitCode::BadInput, concat('\'', excerpt(text), "' is not of type ", type_name(type)), hint};
}

// The types that a value may take, with str last, since any text would pass for one.
std::vector<c10::TypePtr> alternatives(const c10::TypePtr& type) {
  if (type->kind() == TypeKind::AnyType) {
    return {c10::NoneType::get(), c10::NumberType::get(), c10::BoolType::get(), c10::TensorType::get(),
            c10::StringType::get()};
  }
  if (type->kind() != TypeKind::OptionalType && type->kind() != TypeKind::UnionType) return {};
  std::vector<c10::TypePtr> types = type->containedTypes().vec();
  if (type->kind() == TypeKind::OptionalType) types.emplace_back(c10::NoneType::get());
  std::ranges::stable_sort(types, {}, [](const c10::TypePtr& choice) {
    static const std::map<TypeKind, int> ranks{
        {TypeKind::NoneType, -2}, {TypeKind::IntType, -1}, {TypeKind::TensorType, 1}, {TypeKind::StringType, 2}};
    return ranks.contains(choice->kind()) ? ranks.at(choice->kind()) : 0;
  });
  return types;
}

c10::IValue first_that_reads(const std::vector<c10::TypePtr>& types,
                             const std::function<c10::IValue(const c10::TypePtr&)>& read) {
  try {
    return read(types.front());
  } catch (const Error&) {
    if (types.size() == 1) throw;
  }
  return first_that_reads({types.begin() + 1, types.end()}, read);
}

c10::IValue read_enum(const std::string& text, const c10::EnumTypePtr& type) {
  std::vector<std::string> names;
  for (const auto& [name, value] : type->enumNamesValues()) {
    if (name == text) return c10::IValue(c10::make_intrusive<c10::ivalue::EnumHolder>(type, name, value));
    names.push_back(name);
  }
  throw not_a(text, type, concat("Its values are ", join(names), '.'));
}

c10::IValue read_plain(const std::string& text, const c10::TypePtr& type) {
  const std::string word = lowercase(trim(text));
  const auto number = parse_number(word);
  switch (type->kind()) {
    case TypeKind::StringType: return text;
    case TypeKind::EnumType: return read_enum(std::string(trim(text)), type->expect<c10::EnumType>());
    case TypeKind::DeviceObjType: return c10::Device(at::kCPU);  // The placement pass chooses every device.
    case TypeKind::NoneType:
      if (word == "null" || text == "None") return {};
      break;
    case TypeKind::BoolType:
      if (word == "true" || word == "1" || word == "false" || word == "0") return word == "true" || word == "1";
      throw not_a(text, type, "Write true or false.");
    case TypeKind::IntType:
      if (number && number->isIntegral(false)) return number->toLong();
      throw not_a(text, type, "Write a whole number with no separators, such as 16000.");
    case TypeKind::FloatType:
    case TypeKind::NumberType:
      if (number) return type->kind() == TypeKind::FloatType ? c10::IValue(number->toDouble()) : c10::IValue(*number);
      throw not_a(text, type, "Write a number with a decimal point, such as 0.5.");
    default: throw Error(ExitCode::BadInput, concat("a value of type ", type_name(type), " cannot be given"));
  }
  throw not_a(text, type);
}

std::string advice_for_tensor(const std::string& text) {
  if (parse_number(text)) return concat("For a 0-dim tensor, write scalar:", excerpt(text), '.');
  // std::regex recurses on each character.
  const std::string start = excerpt(text);
  std::smatch sizes;
  if (std::regex_match(start, sizes, std::regex(R"(\(?([0-9]+(?:[,* ]+[0-9]+)*),?\)?)"))) {
    const std::regex gap("[,* ]+");
    return concat("Write ", std::regex_replace(sizes.str(1), gap, "x"), " for that shape, or '[",
                  std::regex_replace(sizes.str(1), gap, ","), "]' for those values.");
  }
  return "Give a shape such as 1x3x224x224, a file, or values as JSON.";
}

}  // namespace

std::optional<std::filesystem::path> file_named_by(const std::string& text) {
  std::error_code ignored;
  const std::filesystem::path path = expand_home(text);
  return std::filesystem::exists(path, ignored) ? std::optional(path) : std::nullopt;
}

c10::IValue ValueReader::from_text(const std::string& text, const c10::TypePtr& type, const std::string& name) {
  if (const auto types = alternatives(type); !types.empty()) {
    return first_that_reads(types, [&](const c10::TypePtr& choice) { return from_text(text, choice, name); });
  }
  const bool is_tensor = type->kind() == TypeKind::TensorType;
  if (!is_tensor && !is_container(type)) return read_plain(text, type);
  if (looks_like_json(text) && !file_named_by(text)) return from_json(parse_json(text, quoting_hint), type, name);
  if (is_tensor) return read_tensor(text, name);
  if (file_named_by(text) || lowercase(text).ends_with(".npz")) return from_file(text, type, name);
  throw not_a(text, type, R"(Give it as JSON, such as '["1x4", "a.npy"]' or '{"key": "1x4"}', or as a .npz file.)");
}

c10::IValue ValueReader::read_tensor(const std::string& text, const std::string& name) {
  if (const auto spec = parse_tensor_spec(text)) {
    origins_[name].source = spec->shape.empty() ? "given" : "generated";
    return maker_.generate(*spec, name);
  }
  const bool meant_as_file =
      text.find_first_of("./") != std::string::npos && text.size() < PATH_MAX && !parse_number(text);
  if (meant_as_file || file_named_by(text)) return from_file(text, c10::TensorType::get(), name);
  throw not_a(text, c10::TensorType::get(), advice_for_tensor(text));
}

c10::IValue ValueReader::from_file(const std::string& text, const c10::TypePtr& type, const std::string& name) {
  // A JSON file may name files, itself among them.
  if (open_files_ == deepest_files) throw Error(ExitCode::BadInput, "its files name each other without end");
  ++open_files_;
  const auto close = c10::make_scope_exit([&] { --open_files_; });
  return from_data(DataFile(expand_home(text)), type, name, text);
}

c10::IValue ValueReader::from_json(const Json& json, const c10::TypePtr& type, const std::string& name) {
  if (json.is_string()) return from_text(json.get<std::string>(), type, name);
  if (const auto types = alternatives(type); !types.empty()) {
    return first_that_reads(types, [&](const c10::TypePtr& choice) { return from_json(json, choice, name); });
  }
  if (type->kind() == TypeKind::TensorType)
    return in_fitting_dtype(exact_tensor_from_json(json), maker_.hint(name).dtype);
  if (json.is_structured() != is_container(type) || type->kind() == TypeKind::StringType ||
      (json.is_object() && type->kind() == TypeKind::ListType)) {
    throw not_a(json.dump(), type);
  }
  if (!json.is_structured()) return read_plain(json.dump(), type);

  std::vector<std::string> keys;
  std::vector<const Json*> items;
  for (auto item = json.begin(); item != json.end(); ++item) {
    keys.push_back(json.is_object() ? item.key() : "");
    items.push_back(&*item);
  }
  return build_container(type, keys, [&](size_t index, const c10::TypePtr& item_type, const std::string& key) {
    return from_json(*items[index], item_type, concat(name, '.', key));
  });
}

c10::IValue ValueReader::from_leaves(const Leaves& leaves, const c10::TypePtr& type, const std::string& name,
                                     const std::string& file) {
  if (const auto types = alternatives(type); !types.empty()) {
    return first_that_reads(types, [&](const c10::TypePtr& choice) { return from_leaves(leaves, choice, name, file); });
  }
  if (is_container(type)) {
    const Leaves items = leaves.size() == 1 ? unpacked(leaves.front()) : leaves;
    const std::vector<std::string> keys = texts_of(items, &Leaf::name);
    return build_container(type, keys, [&](size_t index, const c10::TypePtr& item_type, const std::string& key) {
      return from_leaves({{"", items[index].value}}, item_type, concat(name, '.', key), file);
    });
  }
  const auto chosen = leaves.size() == 1 ? leaves.begin() : std::ranges::find(leaves, name, &Leaf::name);
  if (chosen == leaves.end()) {
    throw Error(ExitCode::BadInput,
                concat(file, " holds ", count_of(leaves.size(), "array"), ", and none is named ", name));
  }
  origins_[name].source = file;
  const c10::IValue& value = chosen->value;
  if (type->kind() == TypeKind::TensorType) {
    if (!value.isTensor())
      throw Error(ExitCode::BadInput, concat(file, " holds a ", value.tagKind(), ", not a tensor"));
    return value.toTensor().contiguous();
  }
  if (!value.isTensor()) return read_plain(concat(value), type);
  if (value.toTensor().numel() != 1 || type->kind() == TypeKind::StringType)
    throw not_a(describe_tensor(value.toTensor()), type);
  return read_plain(concat(c10::IValue(value.toTensor().item())), type);
}

c10::IValue ValueReader::from_data(const DataFile& file, const c10::TypePtr& type, const std::string& name,
                                   const std::string& path, bool alone) {
  if (file.content() == Content::Tensors)
    return from_leaves(about(path, [&] { return file.tensors(); }), type, name, path);
  if (const auto types = alternatives(type); !types.empty()) {
    return first_that_reads(types,
                            [&](const c10::TypePtr& choice) { return from_data(file, choice, name, path, alone); });
  }
  origins_[name].source = path;
  if (file.content() == Content::JsonText)
    return about(path, [&] { return from_json_file(file.json(), type, name, path); });
  if (type->kind() == TypeKind::TensorType) return about(path, [&] { return read_media(file, name, alone); });
  if (!is_container(type)) throw not_a(path, type);
  return build_container(type, {""}, [&](size_t /*index*/, const c10::TypePtr& item_type, const std::string& key) {
    return from_data(file, item_type, concat(name, '.', key), path, type->kind() != TypeKind::ListType);
  });
}

c10::IValue ValueReader::from_json_file(const Json& json, const c10::TypePtr& type, const std::string& name,
                                        const std::string& path) {
  if (is_saved_outputs(json)) return from_leaves(decode_saved_outputs(json), type, name, path);
  if (type->kind() != TypeKind::TensorType) return from_json(json, type, name);
  if (is_records(json)) return read_rows(cells_of_records(json), name);
  if (!json.is_object()) return from_json(json, type, name);
  if (json.contains(name)) return from_json(json.at(name), type, name);
  return read_rows(cells_of_records(Json::array({json})), name);
}

at::Tensor ValueReader::read_media(const DataFile& file, const std::string& name, bool alone) {
  if (file.content() == Content::Table) return read_rows(split_cells(file.bytes()), name);
  const TensorHint& hint = maker_.hint(name);
  const PreparedMedia media = file.content() == Content::Image
                                  ? prepare_image(decode_image(file.bytes()), preprocessing_.image, hint, alone)
                                  : prepare_audio(file.sound(), preprocessing_.audio, hint);
  origins_[name].detail = media.steps;
  origins_[name].sample_rate = media.sample_rate;
  prepared_.has_recording = prepared_.has_recording || media.sample_rate;
  if (media.sample_rate && media.tensor.dim() == 2) prepared_.recording_rows = media.tensor.size(0);
  if (media.sample_rate) {
    prepared_.sample_rate = *media.sample_rate;
    prepared_.recording_seconds = static_cast<double>(media.tensor.size(-1)) / static_cast<double>(*media.sample_rate);
  }
  add(media.findings);
  if (media.long_recording) prepared_.long_recording = media.long_recording;
  if (media.photo && !prepared_.photo) {
    prepared_.photo = media.photo;
    prepared_.photo->file = std::make_shared<std::string>(file.bytes());
  }
  if (media.assumed_imagenet) {
    add_once(findings_,
             {.kind = FindingKind::PreprocessingAssumed,
              .severity = Severity::Warning,
              .message = hint.feeds_detr
                             ? "the model looks like DETR, so images get ImageNet's mean and deviation, and no crop"
                             : "the model looks like a photo classifier, so images get ImageNet's preprocessing",
              .hint = concat(hint.feeds_detr ? "" : "--preprocess imagenet confirms that. ",
                             "--preprocess none, --mean and --std change it.")});
  }
  return media.tensor;
}

c10::IValue ValueReader::at_rate(const c10::IValue& value, const std::string& name, int64_t rate,
                                 const std::string& told) {
  std::map<const void*, at::Tensor> converted;
  visit_leaves(value, name, [&](const std::string& leaf_name, const c10::IValue& leaf) {
    const auto found = origins_.find(leaf_name);
    const int64_t own_rate = found == origins_.end() ? rate : found->second.sample_rate.value_or(rate);
    if (own_rate == rate) return;
    const std::string clash = concat("input ", leaf_name, " is at ", own_rate, " Hz, and ", told, " is ", rate);
    if (preprocessing_.audio.sample_rate)
      throw Error(ExitCode::BadInput, clash, concat("Give -i ", told, '=', own_rate, ", or --sample-rate ", rate, '.'));
    converted[leaf.internalToPointer()] = resampled_input(leaf.toTensor(), own_rate, rate);
    found->second.sample_rate = rate;
    found->second.detail += concat(", resampled to ", rate, " Hz");
    add_once(findings_, {FindingKind::SampleRateDiffers, Severity::Note, clash + ", so it is resampled"});
  });
  if (converted.empty()) return value;
  return map_tensors(value, [&](const at::Tensor& tensor) {
    const auto found = converted.find(tensor.unsafeGetTensorImpl());
    return found == converted.end() ? tensor : found->second;
  });
}

at::Tensor ValueReader::from_row(const TableRow& row, const std::string& name) {
  Cells cells{{{static_cast<size_t>(row.line), row.cells}}, row.separator};
  if (!row.header.empty()) cells.rows.insert(cells.rows.begin(), {1, row.header});
  const TableOptions options{preprocessing_.table.columns, !row.header.empty(), row.decimal};
  origins_[name].source = concat("row ", row.line);
  return read_rows(std::move(cells), options, name);
}

void ValueReader::note_text(const TextSlots& slots, const std::vector<std::string>& names, const std::string& detail,
                            const Findings& findings) {
  prepared_.text = slots;
  for (const std::string& name : names) origins_[name].source = "text";
  origins_[names.front()].detail = detail;
  add_all(findings_, findings);
}

at::Tensor ValueReader::read_rows(Cells cells, const TableOptions& options, const std::string& name) {
  Table table = read_table(std::move(cells), options);
  if (!table.columns.empty()) headers_[name] = table.columns;
  if (orders_ != nullptr && preprocessing_.table.columns.empty()) orders_->arrange(name, table);
  origins_[name].detail = table.reading;
  const TensorHint& hint = maker_.hint(name);
  // A spreadsheet drops the ".0" of whole numbers, so they say nothing of a dtype unless float32 would round them.
  const bool fits_float =
      table.values.is_floating_point() || table.values.to(at::kFloat).to(at::kLong).equal(table.values);
  at::Tensor values = in_fitting_dtype(table.values, hint.dtype.value_or(fits_float ? at::kFloat : at::kLong));
  const auto rank = std::ssize(hint.likeliest_shape());
  if (rank == 1 && std::min(values.size(0), values.size(1)) == 1) values = values.flatten();
  while (values.dim() < rank) values = values.unsqueeze(0);
  return values;
}

void ValueReader::describe_origin(ValueInfo& info) const {
  const Origin origin = origins_.contains(info.name) ? origins_.at(info.name) : Origin();
  info.source = origin.source;
  if (!origin.detail.empty()) info.detail = origin.detail;
  info.sample_rate = origin.sample_rate;
}

}  // namespace mpsrun
