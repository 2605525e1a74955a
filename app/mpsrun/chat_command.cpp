#include <CLI/CLI.hpp>
#include <iostream>

#include "base/escaping.h"
#include "chat/chat.h"
#include "commands.h"
#include "printing.h"
#include "report/streamed_text.h"

namespace mpsrun {
namespace {

Report perform_chat(Request& request, const LogSink& log) {
  const bool shows_text = !request.presentation.json;
  const bool shows_remarks = request.presentation.shows_text();
  StreamedText text;
  const auto show = [&](const std::string& shown) {
    if (shows_text) print(shown);
  };
  const auto show_remark = [&](const std::string& remark) {
    if (shows_remarks) std::cerr << without_ci_commands(printable(remark)) << '\n';
  };
  return supervise_chat(
      request.job, {[&](const std::string& part) { show(text.add(part)); }, [&] { show(text.finish()); }, show_remark},
      log);
}

}  // namespace

void add_chat_command(CLI::App& app, Request& request) {
  Job& job = request.job;
  CLI::App& chat = add_command(app, "chat", "Talk to a language model", Command::Chat, request,
                               [&request](const LogSink& log) { return perform_chat(request, log); });
  chat.add_option("MODEL", job.model, "A .pt2 file with a chat format")->type_name("")->required();
  add_generation_options(chat, job);
  chat.remove_option(chat.get_option("--raw"));
  add_seed_option(chat, job)->group("Generation");
  add_device_option(chat, job);
  add_engine_option(chat, job);
  add_adaptation_options(chat, job);
  chat.add_flag("--repair", job.repair, "Works around operators that disagree with the CPU")->group("Device");
  add_comparison_options(chat, job);
  chat.remove_option(chat.get_option("--ignore-output"));
  chat.add_flag("--once", job.once, "Leaves out the check against the CPU")->excludes("--repair")->group("Comparison");
  add_general_options(chat, job, request.presentation);
  chat.get_option("--timeout")->description("Ends the chat if an answer takes this long, with exit 7");
  chat.footer(
      "Examples:\n"
      "  mpsrun chat smol.pt2\n"
      "  mpsrun chat smol.pt2 --system \"Answer in one sentence.\" --temperature 0.7");
}

}  // namespace mpsrun
