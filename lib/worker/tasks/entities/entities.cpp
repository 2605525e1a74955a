#include "tasks/entities/entities.h"

namespace mpsrun {
namespace {

constexpr const char* outside = "O";

// "PER" for "B-PER" and "I-PER". Tokens of one tag join, unless the later one begins an entity.
std::string tag_of(const std::string& label) {
  return label.starts_with("B-") || label.starts_with("I-") ? label.substr(2) : label;
}

// `logits` has a row for each of the tokens.
void add_entities(const at::Tensor& logits, const std::vector<PlacedToken>& tokens,
                  const std::vector<std::string>& labels, std::vector<Entity>& entities) {
  const auto [best, indices] = logits.to(at::kDouble).softmax(1).max(1);
  const auto scores = best.accessor<double, 1>();
  const auto label_of = [&, places = indices.accessor<int64_t, 1>()](int64_t token) {
    return labels.at(places[token]);
  };
  for (int64_t first = 0, end = 1; first < std::ssize(tokens); first = end++) {
    const std::string label = label_of(first);
    double sum = scores[first];
    while (end < std::ssize(tokens) && tag_of(label_of(end)) == tag_of(label) && !label_of(end).starts_with("B-"))
      sum += scores[end++];
    const std::string name = label.substr(label.find('-') + 1);
    if (name != outside)
      entities.push_back({name, sum / static_cast<double>(end - first), tokens[first].start, tokens[end - 1].end});
  }
}

// Of two that overlap, the longer stays, and then the likelier.
std::vector<Entity> without_overlaps(std::vector<Entity> entities) {
  std::ranges::stable_sort(entities, {}, &Entity::start);
  const auto weight = [](const Entity& entity) { return std::pair(entity.end - entity.start, entity.score); };
  std::vector<Entity> kept;
  for (const Entity& entity : entities) {
    if (kept.empty() || entity.start >= kept.back().end) {
      kept.push_back(entity);
    } else if (weight(entity) > weight(kept.back())) {
      kept.back() = entity;
    }
  }
  return kept;
}

}  // namespace

std::optional<std::vector<Entity>> entities_in(const Leaves& outputs, const TextCalls& calls,
                                               const TextWindows& windows, const std::vector<std::string>& labels) {
  const auto found = std::ranges::find_if(outputs, [&](const Leaf& leaf) {
    if (!leaf.value.isTensor()) return false;
    const at::Tensor& scores = leaf.value.toTensor();
    return scores.is_floating_point() && scores.dim() > 1 && scores.size(-1) == std::ssize(labels) &&
           scores.size(-2) == calls.total_length() && scores.numel() == scores.size(-2) * scores.size(-1);
  });
  if (found == outputs.end()) return std::nullopt;
  const at::Tensor rows = found->value.toTensor().flatten(0, -2);
  std::vector<Entity> entities;
  int64_t done = 0;
  for (size_t i = 0; i < calls.all.size(); done += calls.all[i++].length) {
    const TextWindow& window = windows.all()[i];
    const std::vector<PlacedToken> tokens = windows.tokens_of(window);
    const int64_t first = done + calls.all[i].first_token + static_cast<int64_t>(window.call.last_text_start);
    add_entities(rows.narrow(0, first, std::ssize(tokens)), tokens, labels, entities);
  }
  if (calls.all.size() > 1) entities = without_overlaps(std::move(entities));
  // The token of a space may stand for no character.
  std::erase_if(entities, [](const Entity& entity) { return entity.start >= entity.end; });
  for (Entity& entity : entities) entity.text = windows.text_between(entity.start, entity.end);
  return entities;
}

}  // namespace mpsrun
