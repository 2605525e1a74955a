#include "graph/ir/source_lines.h"

#include <torch/csrc/jit/ir/ir.h>
#include <torch/csrc/jit/runtime/interpreter.h>

#include <regex>

#include "base/text.h"

namespace mpsrun {
namespace {

struct Frame {
  std::string file;
  std::string line;
};

// Outermost first.
using Frames = std::vector<Frame>;

// Reads both forms of traceback. A script's is `File "f", line 3`, outermost first. A trace holds the Python
// stack as `f(3): name`, innermost first, and goes on past the model into whatever called the tracer.
Frames parse_frames(const std::string& text) {
  static const std::regex scripted(R"re(^ *File "(.+)", line ([0-9]+))re");
  static const std::regex traced(R"(^(.+)\(([0-9]+)\): \S+$)");
  Frames frames;
  Frames stack;
  bool past_model = false;
  for (const std::string& line : split(text, '\n')) {
    std::smatch match;
    if (line.size() > 4096) continue;  // std::regex recurses on each character.
    if (std::regex_search(line, match, scripted)) {
      frames.push_back({match[1], match[2]});
    } else if (std::regex_match(line, match, traced)) {
      past_model = past_model || contains(line, "torch/jit/") || contains(line, "torch\\jit\\");
      if (!past_model) stack.push_back({match[1], match[2]});
    }
  }
  frames.insert(frames.end(), stack.rbegin(), stack.rend());
  return frames;
}

// The model's own code, then PyTorch's layers, then its machinery.
int distance_from_model(const Frame& frame) {
  static const std::regex pytorch(R"((^|[/\\])torch[/\\](nn|ao|jit|utils|_\w*|functional|autograd|fx)\b)");
  static const std::regex machinery(R"([/\\](_\w*|functional|module)\.py$)");
  if (!std::regex_search(frame.file, pytorch)) return 0;
  return std::regex_search(frame.file, machinery) ? 2 : 1;
}

const Frame& nearest_to_model(const Frames& frames) {
  return *std::ranges::min_element(frames.rbegin(), frames.rend(), {}, distance_from_model);
}

std::string choose_frame(const Frames& frames) {
  if (frames.empty()) return {};
  const Frame& frame = nearest_to_model(frames);
  return concat(frame.file.substr(frame.file.find_last_of("/\\") + 1), ':', frame.line);
}

void append_frames(const torch::jit::SourceRange& serialized, Frames& frames) {
  const torch::jit::SourceRange range = serialized.findSourceRangeThatGenerated().value_or(serialized);
  if (!range.source()) return;
  // A trace's "source" is the text of its stack, taken whole.
  Frames found = range.start() == 0 ? parse_frames(range.source()->text_str().str()) : Frames();
  if (const auto place = range.file_line_col(); found.empty() && place && !std::get<0>(*place).empty()) {
    found.push_back({std::get<0>(*place), std::to_string(std::get<1>(*place))});
  }
  frames.insert(frames.end(), found.begin(), found.end());
}

Frames frames_of(const torch::jit::Node& node) {
  Frames frames;
  if (const auto stack = node.callstack()) {
    for (const auto& call : (*stack)->vec()) append_frames(std::get<1>(call), frames);
  }
  append_frames(node.sourceRange(), frames);
  return frames;
}

}  // namespace

std::string where_of(const torch::jit::Node& node) { return choose_frame(frames_of(node)); }

bool is_in_library(const torch::jit::Node& node) {
  const Frames frames = frames_of(node);
  if (frames.empty()) return false;
  const std::string& file = nearest_to_model(frames).file;
  return contains(file, "site-packages") || contains(file, "dist-packages");
}

std::string line_naming_call(const std::string& result) { return "\nIts result is " + result; }

std::string exported_call_of(const torch::jit::Node& node) {
  const std::string text = node.sourceRange().source() ? node.sourceRange().text().str() : "";
  const std::string start = line_naming_call("");
  const size_t place = text.rfind(start);
  return place == std::string::npos ? "" : text.substr(place + start.size());
}

std::string where_running() {
  Frames frames;
  const std::vector<torch::jit::StackEntry> innermost_first = torch::jit::currentCallstack();
  for (size_t i = innermost_first.size(); i > 0; --i) append_frames(innermost_first[i - 1].range, frames);
  return choose_frame(frames);
}

std::string where_in_traceback(const std::string& text) {
  const size_t original = text.find("Traceback of TorchScript, original code");
  return choose_frame(parse_frames(original == std::string::npos ? text : text.substr(original)));
}

}  // namespace mpsrun
