#include "base/text.h"
#include "commands/commands.h"
#include "commands/first_steps.h"
#include "commands/generate/setup.h"

namespace mpsrun {
namespace {

void require_room_for_turn(const TokenIds& prompt, const DecoderForm& form) {
  if (std::ssize(prompt) >= form.context())
    throw Error(ExitCode::BadInput,
                concat("the context is full: with this message the conversation has ", prompt.size(),
                       " tokens, and the model holds ", form.context(), ", with its answer"),
                "/new starts another conversation.");
}

}  // namespace

// Each item is a user's turn, and one without a text starts a new conversation. A turn that fails is forgotten.
void chat_with_model(const Job& job, Context& context) {
  const SharedDevice device = open_reported_device(job.device, job, context);
  LoadedModel model = load_model(job, context);
  if (!generates_text(model, job.answer.task)) throw Error(ExitCode::BadInput, job.model + " does not generate text");
  GenerationSetup setup(job, model, context);
  if (!setup.model().has_chat_format())
    throw Error(ExitCode::BadInput, job.model + " has no chat template",
                "mpsrun run --text lets it go on from a text.");
  setup.model().ids_of_conversation({{Role::User, "Hello"}}, job.generation);
  const std::unique_ptr<Generator> generator = setup.make_fastest_generator(device, setup.rules());

  GenerationRequest request{.seed = job.seed,
                            .checks = job.once ? TokenChecks::None : TokenChecks::FirstTokens,
                            .keeps_caches = true,
                            .take_piece = [&](const AnswerPiece& piece) { context.send({.piece = piece}); },
                            .is_interrupted = [&] { return !context.orders().is_empty(); }};
  Conversation conversation;
  context.enter(Stage::Items);
  for (Order order; (order = context.orders().pop().value_or(Order())).item || order.interrupts;) {
    if (!order.item) continue;
    const Item& item = *order.item;
    if (item.texts.empty()) {
      conversation.clear();
      continue;
    }
    ItemResult result;
    try {
      Conversation longer = conversation;
      longer.push_back({Role::User, item.texts.front()});
      request.prompt.tokens = setup.model().ids_of_conversation(longer, job.generation);
      require_room_for_turn(request.prompt.tokens, setup.model().form());
      Generated generated;
      setup.report_on(*generator, [&] { generated = generator->generate(request); });
      longer.push_back({Role::Assistant, generated.answer.text});
      conversation = longer;
      result = result_of(item, generated);
      if (result.checked) request.checks = TokenChecks::NewShapes;
    } catch (const Error& error) {
      if (error.code() != ExitCode::BadInput) throw;
      result = failed_result(item, error);
    }
    context.enter(Stage::Items);
    context.send({.answer = result});
  }
  context.report.comparison = generator->comparison();
}

}  // namespace mpsrun
