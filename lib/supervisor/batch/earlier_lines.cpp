#include "batch/earlier_lines.h"

#include <numeric>

#include "base/text.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

// From the most exact. Format 1 recorded only what stands before the plus.
std::vector<std::string> recorded_forms_of(const std::string& input) {
  return {input, input.substr(0, input.find('+')), ""};
}

Error has_changed(const std::string& id) {
  return {ExitCode::BadInput, concat("item ", excerpt(id), " has changed since its line was written"),
          "Add --redo-changed to run the items that changed again, or start again with --overwrite."};
}

}  // namespace

EarlierLines::EarlierLines(std::vector<EarlierLine> lines, const Rules& rules)
    : lines_(std::move(lines)), states_(lines_.size(), State::Open), rules_(rules) {
  for (size_t i = 0; i < lines_.size(); ++i) open_.emplace(std::pair(lines_[i].id, lines_[i].input), i);
}

bool EarlierLines::has_open_line(const std::string& id) const {
  const auto found = open_.lower_bound({id, ""});
  return found != open_.end() && found->first.first == id;
}

void EarlierLines::give_up(size_t line, int64_t& count) {
  states_[line] = State::GivenUp;
  ++count;
}

std::optional<size_t> EarlierLines::pair_in_order(const std::string& id, const std::string& input) {
  if (paired_ == lines_.size() || states_[paired_] != State::Open) return std::nullopt;
  const EarlierLine& line = lines_[paired_];
  const bool is_same_item = line.id == id && std::ranges::count(recorded_forms_of(input), line.input) > 0;
  if (is_same_item && !line.lost_file) {
    states_[paired_] = State::Taken;
    return paired_++;
  }
  const bool is_unclear = line.id == id && line.input == EarlierLine::unclear_input;
  if (!is_same_item && !is_unclear && !rules_.redoes_changed) {
    if (line.id == id) throw has_changed(id);
    throw Error(ExitCode::BadInput,
                concat("item ", excerpt(id), " is new or has moved, which changes the carried state"),
                "Put the items back in their order, or add --redo-changed to run all items from there on again.");
  }
  int64_t& count_otherwise = is_unclear ? unclear_ : changed_;
  for (size_t i = paired_; i < lines_.size(); ++i) give_up(i, is_same_item ? without_file_ : count_otherwise);
  return std::nullopt;
}

std::optional<size_t> EarlierLines::pair(const std::string& id, const std::string& input) {
  has_met_an_id_ = has_met_an_id_ || has_open_line(id);
  if (rules_.order_matters) return pair_in_order(id, input);
  for (const std::string& form : recorded_forms_of(input)) {
    const auto found = open_.lower_bound({id, form});
    if (found == open_.end() || found->first != std::pair(id, form)) continue;
    if (form.empty()) paired_by_id_alone_.insert(id);
    const size_t line = open_.extract(found).mapped();
    if (lines_[line].lost_file) {
      give_up(line, without_file_);
      return std::nullopt;
    }
    states_[line] = State::Taken;
    return line;
  }
  if (has_open_line(id) || paired_by_id_alone_.contains(id)) ids_left_over_.insert(id);
  return std::nullopt;
}

// To run an item again is always right, so that needs no flag where it is only unclear which item a line is of.
void EarlierLines::give_up_changed() {
  for (size_t i = 0; i < lines_.size(); ++i) {
    const EarlierLine& line = lines_[i];
    if (states_[i] != State::Open || !ids_left_over_.contains(line.id)) continue;
    const bool is_unclear = line.input == EarlierLine::unclear_input;
    if (!is_unclear && !rules_.redoes_changed) throw has_changed(line.id);
    give_up(i, is_unclear ? unclear_ : changed_);
  }
}

void EarlierLines::give_up_gone() {
  if (!lines_.empty() && !has_met_an_id_)
    throw Error(ExitCode::BadInput, "none of its ids is among these items",
                "Name the sources as the first command did.");
  for (size_t i = 0; i < lines_.size(); ++i) {
    if (states_[i] != State::Open) continue;
    if (!rules_.redoes_changed)
      throw Error(ExitCode::BadInput,
                  concat("it has ", count_of(std::ranges::count(states_, State::Open), "line"),
                         " whose item is gone, such as ", excerpt(lines_[i].id)),
                  "Put the items back, or add --redo-changed to drop their lines.");
    give_up(i, gone_);
  }
}

void EarlierLines::preview(const std::string& id, const std::string& input) {
  if (!lines_.empty()) previewed_.push_back(pair(id, input));
}

std::vector<size_t> EarlierLines::end_preview() {
  give_up_changed();
  give_up_gone();
  std::vector<size_t> numbers;
  std::vector<EarlierLine> staying;
  for (std::optional<size_t>& line : previewed_) {
    if (!line) continue;
    if (lines_[*line].input.empty() && ids_left_over_.contains(lines_[*line].id)) {
      give_up(*line, unclear_);
      line.reset();
      continue;
    }
    numbers.push_back(*line);
    staying.push_back(std::move(lines_[*line]));
    line = staying.size() - 1;
  }
  lines_ = std::move(staying);
  states_.assign(lines_.size(), State::Open);
  open_.clear();
  ids_left_over_.clear();
  is_previewed_ = true;
  return numbers;
}

std::optional<ExitCode> EarlierLines::take(const std::string& id, const std::string& input) {
  if (lines_.empty()) return std::nullopt;
  std::optional<size_t> line;
  const int64_t without_file_before = without_file_;
  if (!is_previewed_) line = pair(id, input);
  if (is_previewed_ && order_.size() < previewed_.size()) line = previewed_[order_.size()];
  order_.push_back(line ? *line : lines_.size() + added_++);
  if (line) {
    if (lines_[*line].id != id) throw Error(ExitCode::BadInput, "its items changed while they were being read");
    states_[*line] = State::Taken;
    return lines_[*line].code;
  }
  // A pipe may never end, so it is told at once.
  const bool had_a_line = without_file_ > without_file_before;
  if (!had_a_line && !rules_.redoes_changed && !rules_.order_matters && has_open_line(id)) {
    const EarlierLine& other = lines_[open_.lower_bound({id, ""})->second];
    if (!other.lost_twin && other.input != EarlierLine::unclear_input) throw has_changed(id);
  }
  return std::nullopt;
}

std::optional<std::vector<size_t>> EarlierLines::finish() {
  if (lines_.empty()) return std::nullopt;
  give_up_changed();
  if (std::ranges::count(states_, State::Open) == 0) return order_;
  // A pipe need not repeat its earlier items, and then the lines stay in the order of their writing.
  std::vector<size_t> order(lines_.size() + added_);
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](size_t line) { return line < states_.size() && states_[line] == State::GivenUp; });
  return order;
}

std::vector<const EarlierLine*> EarlierLines::kept() const {
  std::vector<const EarlierLine*> lines;
  for (size_t i = 0; i < lines_.size(); ++i) {
    if (states_[i] != State::GivenUp) lines.push_back(&lines_[i]);
  }
  return lines;
}

Findings EarlierLines::findings() const {
  Findings findings;
  const auto note = [&](int64_t count, const char* fate) {
    if (count > 0) findings.push_back({.kind = FindingKind::ItemsRedone, .message = count_of(count, "line") + fate});
  };
  note(changed_, rules_.order_matters ? " made again, from the first item that had changed"
                                      : " made again, for items that had changed");
  note(unclear_, " made again, since an id repeats and it is not recorded which item each was of");
  note(without_file_, " made again, since a file in --output-dir was deleted or emptied");
  note(gone_, " dropped, for items that are gone");
  return findings;
}

}  // namespace mpsrun
