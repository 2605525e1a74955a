// What one run has noted of its operators' calls, for a run of another form of the same graph.
#pragma once

#include "measure/compare/rerun.h"

namespace mpsrun {

// Copies share the records, and each reads them from the first.
template <class Record>
class RecordedCalls {
 public:
  void add(const Node& node, Record record) { (*records_)[identity_of(node)].push_back(std::move(record)); }
  bool empty() const { return records_->empty(); }

  // That of the operator's next call. Null if the first run made no more.
  const Record* next(const Node& node) {
    const auto found = records_->find(identity_of(node));
    if (found == records_->end() || read_[found->first] == found->second.size()) return nullptr;
    return &found->second[read_[found->first]++];
  }

 private:
  using Records = std::map<std::string, std::vector<Record>>;

  std::shared_ptr<Records> records_ = std::make_shared<Records>();
  std::map<std::string, size_t> read_;
};

}  // namespace mpsrun
