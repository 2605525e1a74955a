#include <CLI/CLI.hpp>

#include "base/text.h"
#include "base/wording.h"
#include "options.h"

namespace mpsrun {
namespace {

// A backslash keeps a comma inside a class.
std::vector<std::string> parse_classes(const std::string& text) {
  std::vector<std::string> classes;
  for (const std::string& part : split(replace_all(text, "\\,", std::string(1, '\0')), ',')) {
    const std::string name = replace_all(std::string(trim(part)), std::string(1, '\0'), ",");
    if (name.empty()) throw CLI::ValidationError("--classes", concat("class ", classes.size() + 1, " is empty"));
    if (std::ranges::count(classes, name) > 0)
      throw CLI::ValidationError("--classes", concat('\'', excerpt(name), "' is given twice"));
    classes.push_back(name);
  }
  return classes;
}

void add_class_options(CLI::App& command, TextOptions& options, const std::string& group) {
  command
      .add_option_function<std::string>(
          "--classes", [&options](const std::string& text) { options.classes = parse_classes(text); },
          "Zero-shot classes, for an entailment model or one like CLIP")
      ->type_name("A,B,...")
      ->group(group);
  const auto check_template = [](const std::string& text) {
    return contains(text, "{}") ? "" : "it needs {} for the class";
  };
  command.add_option("--class-template", options.class_template, "The sentence for each class, with {} in its place")
      ->type_name("TEXT")
      ->check(CLI::Validator(check_template, ""))
      ->needs("--classes")
      ->group(group);
  command.add_flag("--multi-label", options.multi_label, "Scores each of those classes by itself")
      ->needs("--classes")
      ->group(group);
}

}  // namespace

void add_text_options(CLI::App& command, Job& job, const std::string& group) {
  const auto allow_pair = [&job](const std::string& /*text*/) {
    if (job.text.texts.size() > 2) throw CLI::ValidationError("--text", "give one text, or two for a pair");
  };
  add_repeated(command, "--text", job.text.texts, "A prompt, or text for the tokenizer; twice for a pair")
      ->each(allow_pair)
      ->type_name("TEXT")
      ->group(group);
  command.add_option("--tokenizer", job.text.tokenizer, "A Hugging Face tokenizer.json (default: the model's own)")
      ->type_name("FILE")
      ->group(group);
  command
      .add_option("--max-tokens", job.text.max_tokens,
                  "Cuts text there, with a warning (default: the tokenizer's limit)")
      ->type_name("N")
      ->check(at_least(1))
      ->group(group);
  add_repeated(command, "--text-input", job.text.roles,
               "What a parameter gets: ids, mask, padding-mask, additive-mask, types, lengths or positions[:FIRST]")
      ->type_name("NAME=ROLE")
      ->group(group);
  command.add_option("--pad-side", job.text.pad_side, "Where a text is padded (default: as the tokenizer says)")
      ->check(CLI::IsMember({"left", "right", "none"}))
      ->group(group);
  command.add_option("--pad-id", job.text.pad_id, "The token that pads a text (default: the tokenizer's)")
      ->type_name("N")
      ->check(at_least(0))
      ->group(group);
  command.add_flag("--text-files", job.text.files_are_texts, "Each file is one text, whatever its name")->group(group);
  command.add_option("--prompt", job.text.prompt, "One of an embedder's own prompts, such as query")
      ->type_name("NAME")
      ->group(group);
  command
      .add_option_function<std::string>(
          "--prefix", [&job](const std::string& text) { job.text.prefix = text; }, "Goes before each text")
      ->type_name("TEXT")
      ->excludes("--prompt")
      ->group(group);
  add_class_options(command, job.text, group);
}

}  // namespace mpsrun
