// The lines that --resume finds, and which item each belongs to.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/error.h"
#include "protocol/finding.h"

namespace mpsrun {

struct EarlierLine {
  // For a line that may be of any of several items with its id.
  static constexpr const char* unclear_input = "?";

  std::string id;
  ExitCode code = ExitCode::Success;
  std::string message{};
  std::string hash{};      // Of the line itself.
  std::string input{};     // The fingerprint of what its item was, or empty if that was never recorded.
  bool lost_twin = false;  // Another line with its id has been deleted.
  bool lost_file = false;  // A file that it names has been deleted or emptied.
};

// A line belongs to an item with its id and its input. Lines are known by their numbers in the file, from 0.
// The members throw BadInput for a line that no longer has its item.
class EarlierLines {
 public:
  struct Rules {
    bool order_matters = false;  // With a carried state, the lines must be those of the first items, in their order.
    bool redoes_changed = false;
  };

  EarlierLines() = default;
  EarlierLines(std::vector<EarlierLine> lines, const Rules& rules);

  // Whether the next call needs the input of an item with this id.
  bool needs_input_of(const std::string& id) const { return !is_previewed_ && has_open_line(id); }

  // Where the items can be listed beforehand: each in turn, and then the lines to keep, in the order of their items.
  // From then on the file must hold just those.
  void preview(const std::string& id, const std::string& input);
  std::vector<size_t> end_preview();

  // How the next item ended, if it has a line. If not, its line must be the next one that is added.
  std::optional<ExitCode> take(const std::string& id, const std::string& input);

  // After the last item: the lines to keep, with the added ones, in order. Nothing if no line was there.
  std::optional<std::vector<size_t>> finish();

  // Those that have not been given up.
  std::vector<const EarlierLine*> kept() const;

  // About those that have.
  Findings findings() const;

 private:
  enum class State : uint8_t { Open, Taken, GivenUp };

  bool has_open_line(const std::string& id) const;
  std::optional<size_t> pair(const std::string& id, const std::string& input);
  std::optional<size_t> pair_in_order(const std::string& id, const std::string& input);
  void give_up(size_t line, int64_t& count);
  void give_up_changed();
  void give_up_gone();

  std::vector<EarlierLine> lines_;
  std::vector<State> states_;
  Rules rules_;
  std::multimap<std::pair<std::string, std::string>, size_t> open_;  // By id and input.
  std::set<std::string> paired_by_id_alone_;
  std::set<std::string> ids_left_over_;  // Of items that got no line, although there is one with their id.
  bool has_met_an_id_ = false;
  size_t paired_ = 0;
  bool is_previewed_ = false;
  std::vector<std::optional<size_t>> previewed_;  // For each item.
  std::vector<size_t> order_;
  size_t added_ = 0;
  int64_t changed_ = 0;
  int64_t unclear_ = 0;
  int64_t gone_ = 0;
  int64_t without_file_ = 0;
};

}  // namespace mpsrun
