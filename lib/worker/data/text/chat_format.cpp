#include "data/text/chat_format.h"

#include <ctime>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "base/unicode.h"
#include "base/wording.h"

namespace mpsrun {
namespace {

constexpr std::array role_names{"system", "user", "assistant"};

const char* name_of_role(Role role) { return role_names.at(static_cast<size_t>(role)); }

Role role_in(const Json& json) {
  const auto* const found = std::ranges::find(role_names, text_of(json));
  if (found == role_names.end())
    throw Error(ExitCode::BadInput, concat("the role '", excerpt(text_of(json)), "' is not system, user or assistant"));
  return static_cast<Role>(found - role_names.data());
}

// As Python's str.strip has it.
bool is_python_space(std::string_view character) {
  const char32_t code = characters_of(character).front();
  constexpr std::u32string_view others = U"\x85\xA0\u1680\u2028\u2029\u202F\u205F\u3000";
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ') || (code >= 0x2000 && code <= 0x200A) ||
         others.find(code) != std::u32string_view::npos;
}

std::string_view stripped(std::string_view text, bool at_start, bool at_end) {
  std::vector<std::string_view> characters = split_characters(text);
  for (; at_end && !characters.empty() && is_python_space(characters.back()); characters.pop_back())
    text.remove_suffix(characters.back().size());
  for (size_t i = 0; at_start && i < characters.size() && is_python_space(characters[i]); ++i)
    text.remove_prefix(characters[i].size());
  return text;
}

std::string today_as(const std::string& format) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  return concat(std::put_time(&local, format.c_str()));
}

Error malformed_format(const std::string& fault) { return {ExitCode::BadInput, "it is malformed: " + fault}; }

void require_turns(const Conversation& conversation) {
  const size_t first = !conversation.empty() && conversation.front().role == Role::System ? 1 : 0;
  const auto refuse = [](const std::string& fault) {
    throw Error(ExitCode::BadInput, fault,
                "After a system message, if any, the user and the assistant take turns, and the user has the last.");
  };
  for (size_t i = first; i < conversation.size(); ++i) {
    const Role due = (i - first) % 2 == 0 ? Role::User : Role::Assistant;
    if (conversation[i].role != due)
      refuse(concat("message ", i + 1, " has the role ", name_of_role(conversation[i].role), ", where ",
                    name_of_role(due), " is due"));
  }
  if (conversation.empty() || conversation.back().role != Role::User)
    refuse("the conversation does not end with a message of the user");
}

}  // namespace

Conversation read_conversation(const Json& json) {
  constexpr const char* hint = R"(A conversation is [{"role": "user", "content": "..."}].)";
  if (!json.is_array()) throw Error(ExitCode::BadInput, "its messages are no list", hint);
  Conversation conversation;
  for (const Json& message : json) {
    const std::string name = concat("message ", conversation.size() + 1);
    if (!member(message, "role").is_string() || !member(message, "content").is_string())
      throw Error(ExitCode::BadInput, name + R"( needs a "role" and a "content" that are strings)", hint);
    // A template would write a tool call or reasoning that a further key holds.
    for (const auto& item : message.items()) {
      if (item.key() != "role" && item.key() != "content" && !item.value().empty())
        throw Error(ExitCode::BadInput,
                    concat(name, " has the key '", excerpt(item.key()), "', which is not supported"), hint);
    }
    conversation.push_back({role_in(message.at("role")), text_of(message.at("content"))});
  }
  return conversation;
}

ChatFormat::ChatFormat(std::string_view file) {
  const Json json = parse_json(file);
  reading_json("", [&] {
    unsupported_ = text_or(json, "unsupported", "");
    if (!unsupported_.empty()) return;
    plain_ = read_layout(json.at("plain"), false);
    if (!member(json, "with_system").is_null()) with_system_ = read_layout(json.at("with_system"), true);
    for (const Json& entry : member(json, "exceptions"))
      exceptions_.push_back({role_in(entry.at("role")), entry.at("texts").get<std::vector<std::string>>()});
  });
}

ChatFormat::Parts ChatFormat::read_parts(const Json& json, bool has_answer) {
  Parts parts;
  for (const Json& entry : json.get_ref<const Json::array_t&>()) {
    if (entry.is_string()) {
      parts.push_back({.text = text_of(entry)});
    } else if (entry.contains("date")) {
      parts.push_back({.date = entry.at("date").get<std::string>()});
    } else {
      parts.push_back({.role = role_in(entry.at("role")),
                       .trims_start = flag_or(entry, "trims_start", false),
                       .trims_end = flag_or(entry, "trims_end", false),
                       .trims_newlines = flag_or(entry, "trims_newlines", false),
                       .after = text_or(entry, "after", ""),
                       .drops_newlines = flag_or(entry, "drops_newlines", false),
                       .trims_first = flag_or(entry, "trims_first", false)});
    }
  }
  const auto count = [&](Role role) { return std::ranges::count(parts, std::optional(role), &Part::role); };
  if (count(Role::User) != 1) throw malformed_format("a turn needs one place for the user's message");
  if (count(Role::Assistant) != (has_answer ? 1 : 0))
    throw malformed_format("each turn but the last needs one place for the assistant's message");
  return parts;
}

ChatFormat::Layout ChatFormat::read_layout(const Json& json, bool has_system) {
  Layout layout{read_parts(json.at("only_turn"), false), read_parts(json.at("first_turn"), true),
                read_parts(json.at("middle_turn"), true), read_parts(json.at("last_turn"), false)};
  const auto shows_system = [](const Parts& parts) {
    return std::ranges::count(parts, std::optional(Role::System), &Part::role) > 0;
  };
  const bool in_later_turns = shows_system(layout.first_turn) || shows_system(layout.last_turn);
  if (shows_system(layout.only_turn) != has_system || in_later_turns != has_system || shows_system(layout.middle_turn))
    throw malformed_format(R"(the system message needs a place under "with_system", and nowhere else)");
  return layout;
}

std::string ChatFormat::markup() const {
  std::string all;
  for (const std::optional<Layout>& layout : {plain_, with_system_}) {
    if (!layout) continue;
    for (const Parts& parts : {layout->only_turn, layout->first_turn, layout->middle_turn, layout->last_turn})
      all += join(texts_of(parts, &Part::text), " ");
  }
  return all;
}

std::string ChatFormat::shown_content(const Part& part, std::string_view content) {
  const auto without_newlines = [](std::string_view text, bool drops) {
    return drops ? text.substr(std::min(text.find_first_not_of('\n'), text.size())) : text;
  };
  const auto trimmed = [&](std::string_view text) {
    return stripped(without_newlines(text, part.trims_newlines), part.trims_start, part.trims_end);
  };
  if (part.trims_first) content = trimmed(content);
  const size_t cut = part.after.empty() ? std::string_view::npos : content.rfind(part.after);
  if (cut != std::string_view::npos)
    content = without_newlines(content.substr(cut + part.after.size()), part.drops_newlines);
  return std::string(part.trims_first ? content : trimmed(content));
}

void ChatFormat::require_supported(const Conversation& conversation) const {
  constexpr const char* hint = "Write the model's markup yourself, with --raw --special-tokens.";
  if (!plain_) throw Error(ExitCode::BadInput, "the model's chat template cannot be followed: " + unsupported_, hint);
  require_turns(conversation);
  if (conversation.front().role == Role::System && !with_system_)
    throw Error(ExitCode::BadInput, "the model's chat template takes no system message");
  for (const Message& message : conversation) {
    const auto holds = [&](const std::string& text) { return contains(message.content, text); };
    for (const auto& [role, texts] : exceptions_) {
      const bool applies =
          texts.empty() ? stripped(message.content, true, true).empty() : std::ranges::all_of(texts, holds);
      if (role != message.role || !applies) continue;
      throw Error(ExitCode::BadInput,
                  concat("the model's chat template has a rule of its own for a message of the ", name_of_role(role),
                         texts.empty() ? " that is blank" : concat(" that holds '", join(texts, "' and '"), '\'')),
                  hint);
    }
  }
}

MarkedText ChatFormat::render(const Conversation& conversation) const {
  require_supported(conversation);
  const bool has_system = conversation.front().role == Role::System;
  const Layout layout = (has_system ? with_system_ : plain_).value_or(Layout());
  MarkedText rendered;
  const size_t first = has_system ? 1 : 0;
  for (size_t user = first; user < conversation.size(); user += 2) {
    const bool is_last = user + 1 == conversation.size();
    const Parts& as_first = is_last ? layout.only_turn : layout.first_turn;
    const Parts& as_later = is_last ? layout.last_turn : layout.middle_turn;
    for (const Part& part : user == first ? as_first : as_later) {
      rendered.text += part.date.empty() ? part.text : today_as(part.date);
      if (!part.role) continue;
      const size_t of_turn = part.role == Role::User ? user : user + 1;
      rendered.add_typed(shown_content(part, conversation[part.role == Role::System ? 0 : of_turn].content));
    }
  }
  return rendered;
}

}  // namespace mpsrun
