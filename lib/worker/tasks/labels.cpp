#include "tasks/labels.h"

#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/json.h"
#include "base/text.h"
#include "base/wording.h"
#include "data/tensor/dtype.h"

namespace mpsrun {
namespace {

using Labels = std::vector<std::string>;
using Ranked = std::optional<std::vector<RankedClass>>;

constexpr int usual_count = 5;

// Keras's index files give ["n01440764", "tench"].
std::string label_of(const Json& entry) {
  if (entry.is_array() && !entry.empty()) return label_of(entry.back());
  if (!entry.is_string()) throw Error(ExitCode::BadInput, concat("a label is text, not ", excerpt(print_json(entry))));
  return entry.get<std::string>();
}

Labels labels_from_json(const Json& json) {
  if (json.contains("id2label")) return labels_from_json(json.at("id2label"));
  if (!json.is_object()) return texts_of(json, label_of);
  std::unordered_map<std::string, Json> by_key;
  for (const auto& item : json.items()) {
    const bool is_index = item.value().is_number_unsigned();
    by_key[is_index ? print_json(item.value()) : item.key()] = is_index ? Json(item.key()) : item.value();
  }
  Labels labels(json.size());
  for (size_t i = 0; i < labels.size(); ++i) {
    const auto entry = by_key.find(std::to_string(i));
    if (entry == by_key.end()) throw Error(ExitCode::BadInput, concat("it has no label for class ", i));
    labels[i] = label_of(entry->second);
  }
  return labels;
}

// An empty line holds a class's place, unless the count only fits without.
std::optional<Labels> labels_for(int64_t classes, Labels labels) {
  if (labels.empty() || std::ssize(labels) == classes) return labels;
  std::erase(labels, "");
  return std::ssize(labels) == classes ? std::optional(labels) : std::nullopt;
}

// Softmax leaves the probabilities of log-probabilities as they are.
at::Tensor probabilities(const at::Tensor& scores, Scores kind) {
  at::Tensor wide = scores.to(at::kDouble);
  if (kind == Scores::AsGiven) return wide;
  if (kind != Scores::Unstated) return kind == Scores::Sigmoid ? wide.sigmoid() : wide.softmax(1);
  const double slack = scores.element_size() < 4 ? 0.02 : 1e-4;
  const at::Tensor given = wide.ge(0).all(1, true).logical_and(wide.sum(1, true).sub(1).abs().lt(slack));
  return wide.where(given, wide.softmax(1));
}

Ranked rank_scores(const c10::IValue& value, const Labels& all_labels, int count, Scores kind) {
  if (!value.isTensor() || !value.toTensor().is_floating_point() || value.toTensor().numel() == 0) return std::nullopt;
  at::Tensor scores = value.toTensor();
  // A convolutional head ends in dimensions of 1.
  while (scores.dim() > 2 && scores.size(-1) == 1) scores = scores.squeeze(-1);
  // One score is a class's probability only if a sigmoid makes it so.
  const bool ranks_one = kind == Scores::Sigmoid || (kind == Scores::AsGiven && all_labels.size() == 1);
  const bool has_classes = scores.dim() > 0 && (scores.size(-1) > 1 || ranks_one);
  const auto labels = has_classes ? labels_for(scores.size(-1), all_labels) : std::nullopt;
  if (!labels) return std::nullopt;
  const auto [best, indices] =
      probabilities(scores.reshape({-1, scores.size(-1)}), kind).topk(std::min<int64_t>(count, scores.size(-1)));
  std::vector<RankedClass> ranked;
  for (int64_t row = 0; row < best.size(0); ++row) {
    for (int64_t i = 0; i < best.size(1); ++i) {
      const int64_t index = indices.accessor<int64_t, 2>()[row][i];
      ranked.push_back({best.size(0) > 1 ? std::optional(row) : std::nullopt, index,
                        labels->empty() ? "" : (*labels)[index], best.accessor<double, 2>()[row][i]});
    }
  }
  return ranked;
}

Ranked name_indices(const c10::IValue& value, const Labels& labels) {
  if (!value.isTensor() || value.toTensor().scalar_type() != at::kLong || value.toTensor().dim() > 1)
    return std::nullopt;
  const at::Tensor indices = value.toTensor().flatten();
  std::vector<RankedClass> named;
  for (int64_t row = 0; row < indices.numel(); ++row) {
    const int64_t index = indices.accessor<int64_t, 1>()[row];
    if (index < 0 || index >= std::ssize(labels)) return std::nullopt;
    named.push_back({indices.numel() > 1 ? std::optional(row) : std::nullopt, index, labels[index], std::nullopt});
  }
  return named;
}

}  // namespace

Labels parse_labels(std::string_view text) {
  require_text(text);
  // A vocabulary may well start with "[PAD]".
  static const std::regex json_start(R"(^(\{\s*["'\d]|\[\s*["\[]))");
  Labels labels = split_lines(text);
  if (std::regex_search(std::string(trim(without_byte_order_mark(text)).substr(0, 64)), json_start))
    labels = labels_from_json(parse_json(text));
  for (std::string& label : labels) label = std::string(trim(label));
  while (!labels.empty() && labels.back().empty()) labels.pop_back();
  if (labels.empty()) throw Error(ExitCode::BadInput, "it holds no labels");
  return labels;
}

std::string label_at(const Labels& labels, int64_t index) {
  return index >= 0 && index < std::ssize(labels) && !labels[index].empty() ? labels[index] : std::to_string(index);
}

std::vector<Ranked> Ranking::rank(const Leaves& leaves, const std::vector<Scores>& kinds) const {
  std::vector<Ranked> ranked(leaves.size());
  if (labels_.empty() && !count_) return ranked;
  const auto found = [&] {
    return std::ranges::any_of(ranked, [](const Ranked& classes) { return classes.has_value(); });
  };
  std::ranges::transform(leaves, kinds, ranked.begin(), [&](const Leaf& leaf, Scores kind) {
    return rank_scores(leaf.value, labels_, count_.value_or(usual_count), kind);
  });
  if (!found() && !labels_.empty())
    std::ranges::transform(leaves, ranked.begin(), [&](const Leaf& leaf) { return name_indices(leaf.value, labels_); });
  if (found() || !demanded_) return ranked;
  std::vector<std::string> forms;
  for (const auto& [name, value] : leaves) {
    if (value.isTensor()) forms.push_back(concat(name, " is ", describe_tensor(value.toTensor())));
  }
  throw Error(ExitCode::BadInput,
              labels_.empty()
                  ? "no output holds scores to rank"
                  : concat("there are ", count_of(labels_.size(), "label"), ", and no output has as many classes"),
              list_some(forms));
}

}  // namespace mpsrun
