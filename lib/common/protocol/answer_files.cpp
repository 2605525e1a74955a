#include "protocol/answer_files.h"

#include <cmath>
#include <iomanip>

#include "base/text.h"
#include "base/wording.h"
#include "protocol/answer_words.h"
#include "protocol/codec.h"

namespace mpsrun {
namespace {

std::string time_stamp(double seconds, char decimal_mark) {
  const int64_t ms = std::llround(seconds * 1000);
  return concat(std::setfill('0'), std::setw(2), ms / 3'600'000, ':', std::setw(2), ms / 60'000 % 60, ':', std::setw(2),
                ms / 1000 % 60, decimal_mark, std::setw(3), ms % 1000);
}

// A blank line would end the cue.
std::string without_blank_lines(const std::string& text) {
  std::vector<std::string> lines = texts_of(split_lines(text), [](std::string line) {
    std::ranges::replace_if(line, [](unsigned char byte) { return byte < ' '; }, ' ');
    return std::string(trim(line));
  });
  std::erase(lines, "");
  return join(lines, "\n");
}

std::string as_vtt_text(const std::string& text) {
  return replace_all(replace_all(replace_all(text, "&", "&amp;"), "<", "&lt;"), ">", "&gt;");
}

// SRT has no escapes. An invisible word joiner keeps players from seeing a time, a tag or a code.
std::string as_srt_text(std::string text) {
  for (const char* start : {"<", "{", "\\"}) text = replace_all(text, start, concat(start, "\u2060"));
  return replace_all(text, "-->", "--\u2060>");
}

std::string encode_subtitles(const std::vector<Cue>& cues, bool is_vtt) {
  const char decimal_mark = is_vtt ? '.' : ',';
  std::string file = is_vtt ? "WEBVTT\n\n" : "";
  int64_t number = 0;
  for (const Cue& cue : cues) {
    const std::string text = without_blank_lines(cue.text);
    if (text.empty()) continue;
    if (!is_vtt) file += concat(++number, '\n');
    file += concat(time_stamp(cue.start, decimal_mark), " --> ", time_stamp(cue.end, decimal_mark), '\n',
                   is_vtt ? as_vtt_text(text) : as_srt_text(text), "\n\n");
  }
  return file;
}

}  // namespace

bool is_named_like_subtitles(const std::string& path) {
  return lowercase(path).ends_with(".srt") || lowercase(path).ends_with(".vtt");
}

bool is_named_like_answer(const std::string& path) {
  return lowercase(path).ends_with(".txt") || is_named_like_subtitles(path);
}

std::string encode_answer(const std::string& path, const TaskAnswer& answer) {
  if (is_named_like_subtitles(path)) {
    if (!answer.cues)
      throw Error(ExitCode::BadInput, "subtitles need the transcript of a recording, and there is none");
    return encode_subtitles(*answer.cues, lowercase(path).ends_with(".vtt"));
  }
  // Generated text stays as it came.
  if (answer.text && answer.token_ids && !answer.cues) return *answer.text;
  const std::optional<std::vector<std::string>> lines = answer_lines(answer);
  if (!lines && answer.score) return format_number(*answer.score, 9) + '\n';
  if (!lines && answer.picture) throw Error(ExitCode::BadInput, "the answer is a picture", "Save it as .png or .jpg.");
  if (!lines)
    throw Error(ExitCode::BadInput, "the model gives neither a text nor a label",
                "Save its outputs as .json or .npz, or give it --labels.");
  return lines->empty() ? "" : join(*lines, "\n") + '\n';
}

std::string encode_answer_as_json(const TaskAnswer& answer) {
  return concat(R"({"answer":)", to_json_line(answer), "}\n");
}

std::string encode_generated(const TaskAnswer& answer, const Generation& generation) {
  return concat(R"({"answer":)", to_json_line(answer), R"(,"generation":)", to_json_line(generation), "}\n");
}

}  // namespace mpsrun
