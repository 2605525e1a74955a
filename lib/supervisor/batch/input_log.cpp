#include "batch/input_log.h"

#include <filesystem>

#include "base/fingerprint.h"
#include "base/text.h"
#include "batch/line_reader.h"

namespace mpsrun {
namespace {

struct LogEntry {
  std::string input;
  std::string line_hash;
};

// What has one id, in the order of the files.
struct Namesakes {
  std::vector<LogEntry> entries;
  std::vector<EarlierLine*> lines;
};

// Leaves what it does not pair: lines that were edited or are of format 1, and entries of those or of deleted ones.
void pair_by_hash(Namesakes& group) {
  std::multimap<std::string, size_t> by_hash;
  for (size_t i = 0; i < group.entries.size(); ++i) by_hash.emplace(group.entries[i].line_hash, i);
  std::vector<EarlierLine*> other_lines;
  for (EarlierLine* line : group.lines) {
    const auto found = by_hash.lower_bound(line->hash);
    if (found == by_hash.end() || found->first != line->hash) {
      other_lines.push_back(line);
    } else {
      line->input = group.entries[by_hash.extract(found).mapped()].input;
    }
  }
  std::map<size_t, LogEntry> other_entries;
  for (const auto& [hash, i] : by_hash) other_entries[i] = group.entries[i];
  group = {{}, other_lines};
  for (const auto& [i, entry] : other_entries) group.entries.push_back(entry);
}

void pair_by_position(const Namesakes& group) {
  if (group.entries.empty()) return;
  const std::string& first = group.entries.front().input;
  const bool are_alike =
      std::ranges::all_of(group.entries, [&](const LogEntry& entry) { return entry.input == first; });
  for (size_t i = 0; i < group.lines.size(); ++i) {
    if (group.lines.size() == group.entries.size()) {
      group.lines[i]->input = group.entries[i].input;
    } else {
      group.lines[i]->input = are_alike ? first : EarlierLine::unclear_input;
    }
  }
}

}  // namespace

std::string hash_of_line(std::string_view line) { return fingerprint(trim(without_byte_order_mark(line))); }

std::string log_entry(const std::string& id, const std::string& input, const std::string& line_hash) {
  return fingerprint(id) + ' ' + input + ' ' + line_hash + '\n';
}

void recall_inputs(const std::string& log, std::vector<EarlierLine>& lines) {
  if (!std::filesystem::exists(log)) return;
  std::map<std::string, Namesakes> by_id;
  for (EarlierLine& line : lines) by_id[fingerprint(line.id)].lines.push_back(&line);
  LineReader entries(log);
  while (const auto entry = entries.next()) {
    std::vector<std::string> words = split(trim(*entry), ' ');
    words.resize(3);
    if (const auto found = by_id.find(words[0]); found != by_id.end())
      found->second.entries.push_back({words[1], words[2]});
  }
  for (auto& [id, group] : by_id) {
    for (EarlierLine* line : group.lines) line->lost_twin = group.entries.size() > group.lines.size();
    pair_by_hash(group);
    pair_by_position(group);
  }
}

}  // namespace mpsrun
