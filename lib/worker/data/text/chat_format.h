// What a model's chat template makes of a conversation, from the chat_format.json that `export` has derived from it.
// docs/language-models.md describes that file.
#pragma once

#include <cstdint>

#include "data/text/tokenizer.h"

namespace mpsrun {

enum class Role : uint8_t { System, User, Assistant };

struct Message {
  Role role = Role::User;
  std::string content;
};
using Conversation = std::vector<Message>;

// [{"role": "user", "content": "..."}]. Throws BadInput.
Conversation read_conversation(const Json& json);

// Its members throw BadInput.
class ChatFormat {
 public:
  explicit ChatFormat(std::string_view file);

  // The text that the model is to go on from, as the assistant.
  MarkedText render(const Conversation& conversation) const;

  // All that the format itself writes.
  std::string markup() const;

 private:
  // Markup, the date, or a message.
  struct Part {
    std::string text{};
    std::string date{};  // As strftime takes it.
    std::optional<Role> role{};
    bool trims_start = false;
    bool trims_end = false;
    bool trims_newlines = false;  // At its start.
    std::string after{};          // Only what follows its last occurrence is kept,
    bool drops_newlines = false;  // without the line feeds at the start of that,
    bool trims_first = false;     // and with no further trimming.
  };
  using Parts = std::vector<Part>;

  struct Layout {
    Parts only_turn;
    Parts first_turn;  // These two hold a user's message and its answer.
    Parts middle_turn;
    Parts last_turn;
  };

  // The template does something else with a message that holds all of these texts. Without any, with a blank one.
  struct Exception {
    Role role = Role::User;
    std::vector<std::string> texts;
  };

  static Parts read_parts(const Json& json, bool has_answer);
  static Layout read_layout(const Json& json, bool has_system);
  static std::string shown_content(const Part& part, std::string_view content);
  void require_supported(const Conversation& conversation) const;

  std::string unsupported_;  // Why the template could not be followed.
  std::optional<Layout> plain_;
  std::optional<Layout> with_system_;
  std::vector<Exception> exceptions_;
};

}  // namespace mpsrun
