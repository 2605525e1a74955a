// Where a batch's lines go: standard output, or a file that a later run can continue.
#pragma once

#include "base/descriptor.h"
#include "batch/earlier_lines.h"
#include "batch/input_log.h"
#include "batch/request.h"
#include "protocol/item.h"
#include "protocol/job.h"
#include "protocol/report.h"

namespace mpsrun {

class Results {
 public:
  // Under --resume, reads what is there. Throws BadInput or CannotWrite.
  Results(const BatchRequest& request, const Job& job);

  // Every file that --results stands for.
  static std::vector<std::string> files_of(const std::string& results);

  static bool is_array(const std::string& results);

  // Under --resume, the lines that were there.
  EarlierLines& earlier() { return earlier_; }

  // `input` is the item's fingerprint. Returns false if the reader has left. Throws CannotWrite.
  bool add(const Item& item, const std::string& input, const Answer& answer);

  // Makes the lines durable, and writes the table or the array if one was asked for.
  void complete();

  // Adds the counts, and the first failure unless the report has one.
  void summarize(Report& report) const;

  const BatchSummary& summary() const { return summary_; }

 private:
  void open_file(const std::string& settings);
  void read_earlier();
  void begin_anew();
  void require_in_place() const;
  void count(const std::string& id, ExitCode code, const std::string& message);

  const BatchRequest& request_;
  std::string journal_;
  Descriptor file_;
  std::string unwritten_settings_;
  off_t length_ = 0;
  EarlierLines earlier_;
  InputLog inputs_;
  std::vector<RawJson> lines_;
  bool has_seen_outputs_ = false;
  BatchSummary summary_;
  std::optional<Error> first_failure_;
};

}  // namespace mpsrun
