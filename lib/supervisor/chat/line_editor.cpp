#include "chat/line_editor.h"

#include <clocale>

#include "process/stop_signals.h"

namespace mpsrun {
namespace {

constexpr int lines_remembered = 1000;

const char* first_prompt(EditLine* /*editor*/) { return "> "; }
const char* further_prompt(EditLine* /*editor*/) { return "  "; }

// In any other locale, it would drop what is not ASCII.
EditLine* open_in_utf8() {
  if (std::setlocale(LC_CTYPE, "C.UTF-8") == nullptr) std::setlocale(LC_CTYPE, "en_US.UTF-8");
  return el_init("mpsrun", stdin, stderr, stderr);
}

}  // namespace

LineEditor::LineEditor() : history_(history_init(), history_end), editor_(open_in_utf8(), el_end) {
  HistEvent event;
  history(history_.get(), &event, H_SETSIZE, lines_remembered);
  el_set(editor_.get(), EL_EDITOR, "emacs");
  el_set(editor_.get(), EL_SIGNAL, 1);
  el_set(editor_.get(), EL_HIST, history, history_.get());
  el_source(editor_.get(), nullptr);
}

std::optional<std::string> LineEditor::read_message() {
  std::string message;
  while (true) {
    el_set(editor_.get(), EL_PROMPT, message.empty() ? first_prompt : further_prompt);
    int count = 0;
    const char* line = el_gets(editor_.get(), &count);
    if (line == nullptr || count <= 0 || received_stop_signal() != 0) return std::nullopt;
    message += line;
    if (message.ends_with('\n')) message.pop_back();
    if (!message.ends_with('\\')) break;
    message.back() = '\n';
  }
  HistEvent event;
  if (!message.empty()) history(history_.get(), &event, H_ENTER, message.c_str());
  return message;
}

}  // namespace mpsrun
