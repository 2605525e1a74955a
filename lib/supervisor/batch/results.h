// Where a batch's lines go: standard output, or a file that a later run can continue.
#pragma once

#include "batch/journal.h"
#include "batch/own_outputs.h"
#include "batch/request.h"
#include "protocol/item.h"
#include "protocol/job.h"
#include "protocol/report.h"

namespace mpsrun {

// Its members throw BadInput or CannotWrite.
class Results {
 public:
  // Under --resume, reads what is there.
  Results(const BatchRequest& request, const Job& job);

  // Whether an earlier batch is being continued.
  bool is_resumed() const { return is_resumed_; }

  // As those of EarlierLines.
  bool needs_input_of(const Item& item) const { return earlier_.needs_input_of(item.id); }
  void preview(const Item& item, const std::string& input);
  void end_preview();
  std::optional<ExitCode> take_line_of(const Item& item, const std::string& input);

  OwnOutputs& own_outputs() { return own_outputs_; }

  // Whether a line says that the device has differed from the CPU.
  bool has_mismatch() const { return kept_.has_mismatch || added_.has_mismatch; }

  // `input` is the item's fingerprint. Returns false if the reader has left.
  bool add(const Item& item, const std::string& input, const ItemResult& answer);

  // Puts the lines into the order of the items, makes them durable, and writes the table or the array if one was asked
  // for.
  void complete();

  // Adds the counts, and the first failure unless the report has one.
  void summarize(Report& report) const;

  BatchSummary summary() const;

 private:
  struct Tally {
    int64_t items = 0;
    int64_t failed = 0;
    bool has_mismatch = false;
    std::optional<Error> first_failure;

    void count(const std::string& id, ExitCode code, const std::string& message);
  };

  std::string subject() const { return "cannot resume " + files_.results; }
  void resume(Journal& journal, const std::string& settings, const Job& job);
  void count_kept();
  void begin_anew(Journal& journal);
  bool print(const std::string& line);

  const BatchRequest& request_;
  std::string array_output_;
  ResultFiles files_;
  OwnOutputs own_outputs_{files_};
  std::optional<Journal> journal_;
  Descriptor standard_output_;
  bool is_resumed_ = false;
  std::string unwritten_settings_;
  EarlierLines earlier_;
  std::vector<RawJson> lines_;
  bool has_seen_outputs_ = false;
  Tally kept_;
  Tally added_;
  int64_t checked_ = 0;
};

}  // namespace mpsrun
