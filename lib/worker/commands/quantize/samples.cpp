#include "commands/quantize/samples.h"

#include <array>

#include "commands/quantize/speech_bytes.h"

namespace mpsrun {
namespace {

constexpr std::array sample_questions{"How long should bread dough rise?", "Why does the moon have phases?",
                                      "How do I reset a forgotten password?", "What do bees eat in winter?"};

constexpr std::array sample_answers{
    "Leave the dough in a warm place for about two hours, until it has doubled in size.",
    "As the moon circles the earth, we see more or less of the half that the sun lights.",
    "Choose the link below the login form, and we will send you a code by email.",
    "During the cold months, a colony lives on the honey that it stored in summer."};

constexpr std::array sample_remarks{"I loved every minute of it, and the ending made me cry.",
                                    "The parcel came two weeks late, and the screen was cracked.",
                                    "It is not bad, though I would not buy it again.",
                                    "Shares fell by 3% after the bank raised its rates on Tuesday.",
                                    "The home team scored twice in the last ten minutes.",
                                    "Please move our meeting to Friday at 9:30.",
                                    "The function returns an empty list if no file matches.",
                                    "Das Wetter bleibt am Wochenende kühl und regnerisch."};

Item item_of_texts(std::vector<std::string> texts) { return {.id = R"("sample")", .texts = std::move(texts)}; }

}  // namespace

Item sample_prose() {
  return item_of_texts(
      {"The town's first library opened in a room above the bakery, with three hundred books and a single lamp. Most "
       "of "
       "its readers were farmers, who came on market days and asked for almanacs. When the railway arrived, the "
       "population doubled, and the council voted to build a larger house near the station.\n\n"
       "Water boils at a lower temperature in the mountains, because the air there presses on it less. Cooks who live "
       "at high altitudes therefore leave their potatoes in the pot for longer.\n\n"
       "\"Did you lock the door?\" she asked. He stopped, felt in both pockets, and turned back without a word.\n\n"
       "To find the average of a list of numbers, add them up and divide the sum by their count. For example, the "
       "average of 4, 8 and 9 is 7. In Python, this can be written as:\n\n"
       "def average(numbers):\n    return sum(numbers) / len(numbers)\n\n"
       "If the list is empty, the function raises an error, so callers should check for that case first."});
}

std::vector<Item> sample_sentences() {
  std::vector<Item> items;
  items.reserve(sample_questions.size() + sample_answers.size() + sample_remarks.size());
  for (const char* text : sample_questions) items.push_back(item_of_texts({text}));
  for (const char* text : sample_answers) items.push_back(item_of_texts({text}));
  for (const char* text : sample_remarks) items.push_back(item_of_texts({text}));
  return items;
}

std::vector<Item> sample_pairs() {
  std::vector<Item> items;
  for (const char* question : sample_questions) {
    for (const char* answer : sample_answers) items.push_back(item_of_texts({question, answer}));
  }
  return items;
}

Item sample_recording(const TemporaryFolder& folder) {
  const std::filesystem::path path = folder.required_path() / "speech.ogg";
  write_whole_file(path, speech_bytes);
  return {.id = R"("sample")", .path = path.string()};
}

}  // namespace mpsrun
