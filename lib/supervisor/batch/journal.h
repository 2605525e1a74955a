// The file of a batch's lines, with the log of their inputs. The two have a line each for an item, in the same order.
#pragma once

#include "base/descriptor.h"
#include "batch/earlier_lines.h"
#include "batch/result_files.h"

namespace mpsrun {

// Its members throw CannotWrite.
class Journal {
 public:
  // Locks it, and changes nothing in it yet. Before lines are added, it must be resumed or cleared.
  explicit Journal(const ResultFiles& files);
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;
  ~Journal();

  // Drops a line that was cut short. Throws BadInput for one that is no result.
  std::vector<EarlierLine> resume();
  void clear();

  void add(const std::string& id, const std::string& input, const std::string& line);

  // Keeps the lines of these numbers, in this order, and no blank ones.
  void rearrange(const std::vector<size_t>& order);

  void make_durable() const;

 private:
  void open_lines();
  void open_log();
  void require_in_place() const;

  const ResultFiles& files_;
  Descriptor lines_;
  Descriptor log_;
  off_t length_ = 0;
  size_t count_ = 0;
  bool has_blank_lines_ = false;
  bool is_unused_ = false;  // It was made only to be locked.
};

}  // namespace mpsrun
