#include "base/named_files.h"

#include <unistd.h>

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/file_window.h"
#include "base/json.h"

namespace mpsrun {
namespace {

constexpr size_t longest_path = 4096;

class NamedFiles {
 public:
  explicit NamedFiles(std::filesystem::path directory) : directory_(std::move(directory)) {}

  // A string inside JSON is a VALUE too, and may be JSON again.
  void add_value(const std::string& value) {
    std::error_code absent;
    const std::filesystem::path path = directory_ / expand_home(value.substr(0, longest_path));
    if (std::filesystem::is_regular_file(path, absent)) {
      if (found_.insert(path.string()).second) look_inside(path.string());
    } else if (looks_like_json(value)) {
      add_strings(value.size(), [&](uint64_t offset) { return value[offset]; });
    }
  }

  void look_inside(const std::string& path) {
    std::error_code absent;
    if (!std::filesystem::is_regular_file(path, absent) || access(path.c_str(), R_OK) != 0) return;
    FileWindow file(path);
    if (looks_like_json(file.read(0, longest_path)))
      add_strings(file.size(), [&](uint64_t offset) { return static_cast<char>(file.at(offset)); });
  }

  const std::set<std::string>& found() const { return found_; }

 private:
  // Without parsing the rest, which may be a large tensor, or one value a line.
  template <class ByteAt>
  void add_strings(uint64_t size, const ByteAt& byte_at) {
    for (uint64_t i = 0; i < size; ++i) {
      if (byte_at(i) != '"') continue;
      std::string literal = "\"";
      bool is_escaped = false;
      for (++i; i < size && (is_escaped || byte_at(i) != '"'); ++i) {
        is_escaped = !is_escaped && byte_at(i) == '\\';
        if (literal.size() < longest_path) literal += byte_at(i);
      }
      const bool is_key = i + 1 < size && byte_at(i + 1) == ':';
      if (is_key) continue;
      if (const Json text = Json::parse(literal + '"', nullptr, false); text.is_string()) add_value(text_of(text));
    }
  }

  std::filesystem::path directory_;
  std::set<std::string> found_;
};

}  // namespace

std::set<std::string> files_of_input(const std::string& input, const std::string& directory) {
  NamedFiles files(directory);
  files.add_value(input);
  if (const size_t equals = input.find('='); equals != std::string::npos) files.add_value(input.substr(equals + 1));
  return files.found();
}

std::set<std::string> files_named_inside(const std::set<std::string>& files, const std::string& directory) {
  NamedFiles inner(directory);
  for (const std::string& file : files) inner.look_inside(file);
  return inner.found();
}

}  // namespace mpsrun
