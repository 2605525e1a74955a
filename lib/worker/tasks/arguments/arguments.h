// Completes the -i flags to a whole call, from the file's examples or from the graph.
#pragma once

#include "data/inputs/bind.h"
#include "data/inputs/text_input.h"
#include "graph/import/loaded_model.h"
#include "protocol/options.h"
#include "protocol/preprocessing.h"

namespace mpsrun {

struct InputOptions {
  std::vector<std::string> inputs;  // The -i flags.
  PreprocessingFlags preprocessing;
  TextOptions text{};
  std::optional<Task> task{};
  uint64_t seed = 0;
  bool has_dtype_flag = false;      // --dtype lets a floating input be narrowed.
  bool may_run_methods = true;      // Reading a bundled example runs one.
  std::optional<int64_t> window{};  // In samples, for a transcriber.
  bool is_stream = false;           // The caller cuts a recording, or carries a state.
};

struct Arguments {
  Stack values;
  std::vector<ValueInfo> info;
  Findings findings;
  // Where shapes were inferred from the graph, and so may be wrong: how to give them.
  std::optional<std::string> usage_hint;
  // What is wrong with a dtype. It is only raised if the call fails, since a branch may convert the input.
  std::optional<Error> objection;
  Prepared prepared;
};

// What the model and the flags say about the inputs.
struct InputContext {
  InputOptions options;
  TensorHints hints;
  Preprocessing preprocessing;
  std::optional<Example> example_shapes;
  std::shared_ptr<const TextBinder> text;
  std::optional<Task> task{};
  Findings about_prompts{};  // For a call that has a text.
  bool is_photo_tower = false;
  const ColumnOrders* column_orders = nullptr;
};

InputContext input_context(LoadedModel& model, const InputOptions& options);

// The flags, over the file's preprocess.json. Throws BadModelFile if that is malformed.
Preprocessing preprocessing_of(const LoadedModel& model, PreprocessingFlags flags);

using BindGiven = std::function<Given(ValueReader& reader)>;

// What `bind` gives, with masks that hide nothing and defaults for the rest. For any thread. Throws BadInput if a
// parameter is left.
Arguments complete_arguments(const LoadedModel& model, const InputContext& context, uint64_t seed,
                             const BindGiven& bind);

// The calls worth trying, likeliest first. Throws BadInput if there is none.
std::vector<Arguments> candidate_arguments(LoadedModel& model, const InputOptions& options);

}  // namespace mpsrun
