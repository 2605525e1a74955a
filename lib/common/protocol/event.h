// What a worker and its supervisor tell each other.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "protocol/item.h"
#include "protocol/job.h"
#include "protocol/progress.h"
#include "protocol/report.h"

namespace mpsrun {

struct Event {
  std::optional<Stage> stage{};
  std::optional<Report> report{};  // All that is known so far, so that it survives a crash.
  std::string log{};
  std::string where{};  // The model's source line, from a worker that is about to die.
  std::optional<ItemResult> answer{};
  std::optional<AnswerPiece> piece{};
};

// An empty one ends the items of a batch, or the turns of a chat.
struct Order {
  std::optional<Job> job{};
  std::optional<Item> item{};
  bool interrupts = false;  // The answer that a chat is writing.
};

}  // namespace mpsrun
