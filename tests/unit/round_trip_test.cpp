// What each parser reads is what was written, for seeded random content.
#include <ATen/ops/randint.h>
#include <ATen/ops/randn.h>

#include <nlohmann/json.hpp>
#include <random>

#include "base/escaping.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/formats/json_values.h"
#include "data/formats/npy.h"
#include "data/formats/safetensors.h"
#include "data/formats/table.h"
#include "data/formats/torch_save.h"
#include "data/inputs/value_reader.h"
#include "data/tensor/dtype.h"
#include "device/device.h"
#include "suite/suite.h"
#include "testing.h"

using namespace mpsrun;

namespace {

constexpr uint64_t seeds = 300;

class Chance {
 public:
  explicit Chance(uint64_t seed) : engine_(seed) { cpu_device().seed(seed); }

  int64_t below(int64_t bound) { return static_cast<int64_t>(engine_() % bound); }

  template <class T>
  T among(std::initializer_list<T> choices) {
    return *(choices.begin() + below(std::ssize(choices)));
  }

  std::vector<int64_t> shape(int64_t least_size) {
    std::vector<int64_t> sizes(below(4));
    for (int64_t& size : sizes) size = least_size + below(4);
    return sizes;
  }

  at::Tensor tensor(int64_t least_size = 0) {
    const auto dtype =
        among({at::kFloat, at::kDouble, at::kHalf, at::kLong, at::kInt, at::kByte, at::kBool, at::kComplexFloat});
    const at::Tensor values = at::randn(shape(least_size), at::kDouble).mul(100);
    return (dtype == at::kByte ? values.abs().clamp_max(255) : values).to(dtype).transpose(0, -1);
  }

  std::string word() {
    std::string text = "w";
    for (int64_t i = below(6); i > 0; --i) text += among({"a", "é", "\"", ",", ";", " x", "=", "\\", "/", "--", "日"});
    return text;
  }

 private:
  std::mt19937_64 engine_;
};

bool same(const at::Tensor& a, const at::Tensor& b) { return a.scalar_type() == b.scalar_type() && a.equal(b); }

bool same_leaves(const Leaves& a, const Leaves& b) {
  return std::ranges::equal(a, b, [](const Leaf& x, const Leaf& y) {
    return x.name == y.name && same(x.value.toTensor(), y.value.toTensor());
  });
}

std::string spelled_table(const at::Tensor& values, Chance& chance) {
  const std::string separator = chance.among({",", ";", "\t"});
  const char* newline = chance.among({"\n", "\r\n", "\r", "\n\n"});
  const bool commas = separator != "," && chance.below(2) == 0;
  std::string text = concat(chance.among({"", "\xEF\xBB\xBF"}), chance.among({"", "A title\n"}));
  std::vector<std::string> names(values.size(1));
  for (std::string& name : names) name = csv_text(chance.word());
  text += join(names, separator) + newline;
  for (const at::Tensor& row : values.unbind()) {
    std::vector<std::string> cells = number_texts(row);
    for (std::string& cell : cells) {
      if (commas) std::ranges::replace(cell, '.', ',');
      cell = chance.below(4) == 0 ? concat('"', cell, '"') : concat(chance.among({"", " "}), cell);
    }
    text += join(cells, separator) + newline;
  }
  return text;
}

}  // namespace

TEST_CASE("files of tensors round-trip") {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    CAPTURE(seed);
    Chance chance(seed);
    Leaves leaves;
    for (int64_t i = chance.below(4); i >= 0; --i) leaves.push_back({concat(chance.word(), i), chance.tensor()});
    CHECK(same(decode_npy(encode_npy(leaves[0].value.toTensor())), leaves[0].value.toTensor()));
    CHECK(same_leaves(decode_safetensors(encode_safetensors(leaves)), leaves));
    CHECK(same_leaves(decode_saved_outputs(parse_json(encode_json(leaves))), leaves));
    const std::string archive = encode_torch_save(leaves);
    CHECK(same_leaves(read_torch_save(ZipReader::in_memory(archive)), leaves));
  }
}

TEST_CASE("tables round-trip in any spelling") {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    Chance chance(seed);
    const at::Tensor values =
        at::randn({1 + chance.below(5), 2 + chance.below(4)}, at::kDouble).mul(std::pow(10, chance.below(40) - 20));
    const std::string text = spelled_table(values, chance);
    CAPTURE(text);
    CHECK(read_table(split_cells(text), {}).values.to(at::kDouble).equal(values));
  }
}

TEST_CASE("VALUEs round-trip") {
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    Chance chance(seed);
    const at::Tensor tensor = at::randn(chance.shape(1));
    std::vector<int64_t> shape = chance.shape(0);
    shape.push_back(2);
    const int64_t number = chance.below(2000) - 1000;
    const std::string word = chance.word();
    const std::string text = concat('[', json_values(tensor), ",\"", format_shape(shape), ":int32:", number, "..",
                                    number, "\",", number, ",{", json_string(word), ":null}]");
    CAPTURE(text);
    const auto type =
        c10::TupleType::create({c10::TensorType::get(), c10::TensorType::get(), c10::IntType::get(),
                                c10::DictType::create(c10::StringType::get(), c10::OptionalType::ofTensor())});
    TensorMaker maker({}, seed);
    const Preprocessing none;
    const std::vector<c10::IValue> items =
        ValueReader(maker, none).from_text(text, type, "x").toTupleRef().elements().vec();
    CHECK(same(items[0].toTensor(), tensor));
    CHECK(same(items[1].toTensor(), tensor.new_full(shape, number, at::kInt)));
    CHECK(items[2].toInt() == number);
    CHECK(items[3].toGenericDict().at(word).isNone());
  }
}

TEST_CASE("suites round-trip") {
  const std::vector<FlagKey> keys{{"input", FlagKey::Takes::Many}, {"seed"}, {"strict", FlagKey::Takes::Nothing}};
  for (uint64_t seed = 0; seed < seeds; ++seed) {
    Chance chance(seed);
    Case wanted{chance.word(), chance.word()};
    Json suite{{"defaults", {{"seed", 1}}}, {"cases", {{{"name", wanted.name}, {"input", Json::array()}}}}};
    Json& entry = suite["cases"][0];
    for (int64_t i = chance.below(3); i > 0; --i) {
      const std::string input = chance.word();
      entry["input"].push_back(input);
      wanted.flags.push_back("--input=" + input);
    }
    (chance.below(2) == 0 ? entry : suite["defaults"])["model"] = wanted.model;
    entry["seed"] = seed;
    entry["strict"] = seed % 2 == 0;
    wanted.flags.push_back(concat("--seed=", seed));
    if (seed % 2 == 0) wanted.flags.emplace_back("--strict");
    const Case found = parse_suite(print_json(suite, static_cast<int>(chance.below(3)) - 1), keys).at(0);
    CHECK(std::tie(found.name, found.model, found.flags) == std::tie(wanted.name, wanted.model, wanted.flags));
  }
}
