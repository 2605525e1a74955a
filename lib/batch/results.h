// Where a batch's lines go: standard output, or a file that a later run can continue.
#pragma once

#include <unordered_map>

#include "base/descriptor.h"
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

  bool has_earlier(const std::string& id) const;

  // Whether an earlier run answered this item, and how. Each of its lines counts for one item.
  std::optional<ExitCode> take_earlier(const std::string& id);

  // Returns false if the reader has left. Throws CannotWrite.
  bool add(const Item& item, const Answer& answer);

  // Makes the lines durable, and writes the table if one was asked for.
  void complete();

  // Adds the counts, and the first failure unless the report has one.
  void summarize(Report& report) const;

  const BatchSummary& summary() const { return summary_; }

 private:
  void open_file(const std::string& settings);
  void read_earlier();
  void begin_anew();
  void count(const std::string& id, ExitCode code, const std::string& message);

  const BatchRequest& request_;
  std::string journal_;
  Descriptor file_;
  std::string unwritten_settings_;
  off_t length_ = 0;
  std::unordered_multimap<std::string, ExitCode> earlier_;
  std::vector<RawJson> lines_;
  BatchSummary summary_;
  std::optional<Error> first_failure_;
};

}  // namespace mpsrun
