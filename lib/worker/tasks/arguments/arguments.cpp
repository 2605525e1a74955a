#include "tasks/arguments/arguments.h"

#include <ATen/ops/full.h>

#include <numeric>

#include "base/text.h"
#include "data/inputs/bind.h"
#include "data/inputs/told_rate.h"
#include "data/tensor/containers.h"
#include "data/tensor/nested.h"
#include "data/tensor/schema.h"
#include "tasks/arguments/given_texts.h"
#include "tasks/arguments/graph_hints.h"
#include "tasks/arguments/input_dtypes.h"
#include "tasks/arguments/model_tokenizer.h"
#include "tasks/arguments/prompt_choice.h"
#include "tasks/arguments/task.h"
#include "tasks/arguments/text_roles.h"
#include "tasks/arguments/usage_hint.h"

namespace mpsrun {
namespace {

using Shape = std::vector<int64_t>;

// A trace's keyword examples are stored in any order, so the orders are tried, up to this many parameters.
constexpr size_t most_reordered = 4;

class Completer {
 public:
  Completer(const LoadedModel& model, const InputContext& context, uint64_t seed, const BindGiven& bind)
      : model_(model),
        options_(context.options),
        parameters_(parameters_of(model.schema())),
        hints_(context.hints),
        maker_(hints_, seed),
        reader_(maker_, context.preprocessing, context.column_orders),
        given_(bind(reader_)) {
    convert_to_told_rate(model.schema(), given_, reader_);
  }

  // The parameters that neither a flag, a default nor None can fill.
  std::vector<size_t> missing() const {
    std::vector<size_t> indices;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (!given_[i] && !fallback_for(i)) indices.push_back(i);
    }
    return indices;
  }

  Arguments as_given() {
    return assemble("", [](size_t) { return std::nullopt; });
  }

  Arguments from_example(const Example& example) {
    const Stack& values = example.arguments;
    Arguments arguments =
        assemble(example.source, [&](size_t i) { return i < values.size() ? std::optional(values[i]) : std::nullopt; });
    arguments.prepared.is_example = std::ranges::none_of(given_, [](const auto& value) { return value.has_value(); });
    return arguments;
  }

  // Beside given token ids, a mask hides nothing, and all tokens are of the first text. Nothing for other parameters.
  std::optional<c10::IValue> companion_of_ids(size_t i) {
    const std::string& name = parameters_[i].name();
    const auto shape = given_shape_of_ids();
    if (!shape || parameters_[i].type()->kind() != c10::TypeKind::TensorType) return std::nullopt;
    const TensorHint& hint = maker_.hint(name);
    if (!hint.role && is_mask_name(name))
      throw Error(ExitCode::BadInput, concat("mpsrun cannot tell what the mask ", name, " means"), role_hint(name));
    if (hint.role == TextRole::PromptLength) return at::full({shape->front()}, 0, hint.role_dtype);
    if (!hint.role || (!is_mask(*hint.role) && hint.role != TextRole::Types)) return std::nullopt;
    return at::full(*shape, hint.role == TextRole::Mask ? 1 : 0, hint.role_dtype);
  }

  Arguments with_companions_of_ids() {
    return assemble("filled", [&](size_t i) { return fallback_for(i) ? std::nullopt : companion_of_ids(i); });
  }

  void add_like(const Example& shapes, std::vector<Arguments>& candidates) {
    const Stack& example = shapes.arguments;
    const bool may_reorder = !model_.is_exported() && example.size() <= most_reordered;
    if (example.size() != parameters_.size()) return;
    std::vector<size_t> order(example.size());
    std::iota(order.begin(), order.end(), 0);
    do {
      const auto fits = [&](size_t i) { return example[order[i]].type()->isSubtypeOf(*parameters_[i].type()); };
      if (!std::ranges::all_of(order, fits)) continue;
      add(assemble(shapes.source, [&](size_t i) { return like_example(example, order, i); }), candidates);
    } while (may_reorder && std::ranges::next_permutation(order).found);
    std::ranges::stable_partition(candidates, [](const Arguments& candidate) { return !candidate.objection; });
  }

  // Throws if the graph says nothing of some parameter.
  void add_inferred(std::vector<Arguments>& candidates) {
    size_t attempts = 1;
    for (const auto& entry : hints_) attempts = std::max(attempts, entry.second.shapes.size());
    for (attempt_ = 0; attempt_ < attempts; ++attempt_) {
      std::map<size_t, c10::IValue> values;
      std::vector<std::string> names;
      std::vector<std::string> unknown;
      for (const size_t i : missing()) {
        names.push_back(parameters_[i].name());
        if (const auto value = infer(parameters_[i].type(), names.back())) {
          values[i] = *value;
        } else {
          unknown.push_back(names.back());
        }
      }
      if (!unknown.empty()) {
        throw Error(
            ExitCode::BadInput,
            concat("the file has no example, and its graph does not tell what ", join(unknown, " and "), " should be"),
            usage_hint(model_, options_.inputs, names));
      }
      Arguments arguments = assemble(
          "inferred", [&](size_t i) { return values.contains(i) ? std::optional(values.at(i)) : std::nullopt; });
      arguments.usage_hint = usage_hint(model_, options_.inputs, names);
      add(std::move(arguments), candidates);
    }
  }

 private:
  static void add(Arguments arguments, std::vector<Arguments>& candidates) {
    const auto has_same_shape_and_dtype = [](const ValueInfo& a, const ValueInfo& b) {
      return a.shape == b.shape && a.dtype == b.dtype;
    };
    const auto is_same = [&](const Arguments& other) {
      return std::ranges::equal(other.info, arguments.info, has_same_shape_and_dtype);
    };
    if (std::ranges::none_of(candidates, is_same)) candidates.push_back(std::move(arguments));
  }

  std::optional<c10::IValue> fallback_for(size_t i) const {
    if (parameters_[i].default_value()) return parameters_[i].default_value();
    if (auto fixed = model_.source().fixed_argument(i)) return fixed;
    const bool optional = c10::NoneType::get()->isSubtypeOf(*parameters_[i].type()) &&
                          parameters_[i].type()->kind() != c10::TypeKind::AnyType;
    return optional ? std::optional(c10::IValue()) : std::nullopt;
  }

  std::optional<Shape> given_shape(size_t i) const {
    const std::optional<c10::IValue>& value = given_[i];
    return value && value->isTensor() ? std::optional(value->toTensor().sizes().vec()) : std::nullopt;
  }

  c10::IValue like_example(const Stack& example, const std::vector<size_t>& order, size_t index) {
    std::map<const void*, std::string> names;
    visit_leaves(example[order[index]], parameters_[index].name(),
                 [&](const std::string& name, const c10::IValue& leaf) {
                   if (leaf.isTensor()) names[leaf.internalToPointer()] = name;
                 });
    return map_tensors(example[order[index]], [&](const at::Tensor& traced) {
      // What was traced with the same shape as a given input, such as its mask, follows that input.
      Shape shape = traced.sizes().vec();
      for (size_t i = 0; i < order.size(); ++i) {
        const c10::IValue& peer = example[order[i]];
        if (peer.isTensor() && peer.toTensor().sizes() == traced.sizes()) shape = given_shape(i).value_or(shape);
      }
      return maker_.generate({shape, traced.scalar_type()}, names.at(traced.unsafeGetTensorImpl()));
    });
  }

  std::optional<Shape> own_shape(const TensorHint& hint) const {
    return hint.shapes.empty() ? std::nullopt : std::optional(hint.shapes[std::min(attempt_, hint.shapes.size() - 1)]);
  }

  std::optional<Shape> given_shape_of_ids() const {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const std::string& name = parameters_[i].name();
      const TensorHint& hint = maker_.hint(name);
      if ((hint.embedding_rows || hint.role == TextRole::Ids) && given_shape(i)) return given_shape(i);
    }
    return std::nullopt;
  }

  // Masks and further indices take the shape of the token ids.
  std::optional<Shape> shape_of_ids() const {
    if (auto given = given_shape_of_ids()) return given;
    const auto ids =
        std::ranges::find_if(hints_, [](const auto& entry) { return entry.second.embedding_rows.has_value(); });
    return ids == hints_.end() ? std::nullopt : own_shape(ids->second);
  }

  std::optional<c10::IValue> infer(const c10::TypePtr& type, const std::string& name) {
    if (type->kind() == c10::TypeKind::TensorType) {
      const TensorHint& hint = maker_.hint(name);
      const bool like_ids = hint.embedding_rows || (hint.shapes.empty() && is_mask_name(name));
      const auto shape = like_ids ? shape_of_ids() : own_shape(hint);
      if (!shape) return std::nullopt;
      reasons_[name] = hint.shapes.empty() ? "a mask for the indices" : hint.shape_reason;
      return maker_.generate({*shape, !hint.dtype && like_ids ? hint.role_dtype : hint.dtype}, name);
    }
    const bool is_tuple = type->kind() == c10::TypeKind::TupleType;
    std::vector<std::string> keys(is_tuple ? type->containedTypes().size() : 0);
    for (const auto& entry : hints_) {
      if (type->kind() == c10::TypeKind::DictType && entry.first.starts_with(name + '.'))
        keys.push_back(entry.first.substr(name.size() + 1));
    }
    if (keys.empty()) return std::nullopt;
    bool whole = true;
    c10::IValue container =
        build_container(type, keys, [&](size_t, const c10::TypePtr& item_type, const std::string& key) {
          const auto item = infer(item_type, concat(name, '.', key));
          whole = whole && item;
          return item.value_or(c10::IValue());
        });
    return whole ? std::optional(container) : std::nullopt;
  }

  Arguments assemble(const std::string& source, const std::function<std::optional<c10::IValue>(size_t)>& supply) {
    Arguments arguments;
    std::vector<std::string> sources;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      const std::optional<c10::IValue> value = given_[i] ? given_[i] : supply(i);
      arguments.values.push_back(value ? *value : fallback_for(i).value_or(c10::IValue()));
      sources.push_back(value ? source : "default");
    }
    fit_input_dtypes(arguments, model_, maker_, options_.has_dtype_flag);
    // An export has no branch that could convert an input.
    if (arguments.objection && model_.is_exported()) throw Error(*arguments.objection);
    for (size_t i = 0; i < parameters_.size(); ++i) {
      visit_leaves(arguments.values[i], parameters_[i].name(), [&](const std::string& name, const c10::IValue& leaf) {
        ValueInfo& info = arguments.info.emplace_back(describe_shape_and_dtype(name, leaf));
        info.source = sources[i];
        info.detail = maker_.filling_of(name);
        if (given_[i]) reader_.describe_origin(info);
        if (reasons_.contains(name)) info.detail = concat(reasons_.at(name), "; ", info.detail);
      });
    }
    std::ranges::copy(reader_.findings(), std::back_inserter(arguments.findings));
    arguments.prepared = reader_.prepared();
    if (arguments.prepared.long_recording && std::ranges::count(arguments.values, false, &c10::IValue::isNone) > 1)
      throw Error(ExitCode::BadInput, "a long recording goes to the model in windows, which no other input would fit",
                  "Give only the recording.");
    return arguments;
  }

  const LoadedModel& model_;
  const InputOptions& options_;
  std::vector<c10::Argument> parameters_;
  const TensorHints& hints_;
  TensorMaker maker_;
  ValueReader reader_;
  Given given_;
  std::map<std::string, std::string> reasons_;
  size_t attempt_ = 0;
};

// Where no weight needs a dtype, the one that the model was traced with is the best guess. An export needs its own.
void add_example_shapes(const Stack& example, const LoadedModel& model, TensorHints& hints) {
  const std::vector<c10::Argument> parameters = parameters_of(model.schema());
  for (size_t i = 0; i < std::min(example.size(), parameters.size()); ++i) {
    visit_leaves(example[i], parameters[i].name(), [&](const std::string& name, const c10::IValue& leaf) {
      if (!leaf.isTensor()) return;
      TensorHint& hint = hints[name];
      const c10::ScalarType dtype = leaf.toTensor().scalar_type();
      hint.traced_shape = leaf.toTensor().sizes().vec();
      if (!hint.required || model.is_exported()) hint.dtype = dtype;
      if (model.is_exported()) hint.required = {dtype, "the exported model", ""};
    });
  }
}

// Only where the recording is all that the model must be given.
void add_window_limit(const LoadedModel& model, const InputOptions& options, TensorHints& hints) {
  const std::vector<c10::Argument> parameters = parameters_of(model.schema());
  const auto is_optional = [](const c10::Argument& parameter) {
    return parameter.type()->kind() == c10::TypeKind::OptionalType;
  };
  if (options.is_stream || parameters.empty() || !std::all_of(parameters.begin() + 1, parameters.end(), is_optional))
    return;
  WindowLimit& limit = hints[parameters.front().name()].windows.emplace(WindowLimit{options.window});
  Inspection inspection;
  model.source().describe(inspection);
  if (!inspection.accepts || inspection.accepts->empty() || inspection.accepts->front().sizes.empty()) return;
  const AcceptedSize& size = inspection.accepts->front().sizes.back();
  limit.least_samples = size.min.value_or(0);
  limit.most_samples = size.max.value_or(INT64_MAX);
}

// Inputs with one shape in the example, such as two frames, are taken to keep one.
void add_accepted_shapes(const LoadedModel& model, const std::optional<Example>& example, TensorHints& hints) {
  for (const c10::Argument& parameter : parameters_of(model.schema())) hints.try_emplace(parameter.name());
  for (auto& entry : hints) {
    entry.second.takes_shape = [&model, example, own = entry.second.traced_shape](const Shape& shape) {
      const auto resized = [&](const at::Tensor& tensor) {
        return tensor.sizes() == own ? at::full({}, 0, tensor.scalar_type()).expand(shape) : tensor;
      };
      return !example || !model.source().objection_to(map_tensors(example->arguments, resized));
    };
  }
}

bool takes_example(const LoadedModel& model, const InputOptions& options, bool has_missing) {
  // A sample's mask or state would not suit an input that was given.
  if (!options.text.texts.empty()) return false;
  if (model.is_exported()) return options.inputs.empty();
  return options.may_run_methods && (options.inputs.empty() || has_missing);
}

std::vector<Arguments> unchecked_candidates(LoadedModel& model, const InputOptions& options) {
  const InputContext context = input_context(model, options);
  Completer completer(model, context, options.seed,
                      [&](ValueReader& reader) { return bind_flags(model.schema(), context, reader); });

  if (takes_example(model, options, !completer.missing().empty())) {
    const auto example = model.source().example(model.module(), model.options().method);
    if (example) return {completer.from_example(*example)};
  }
  if (completer.missing().empty()) return {completer.as_given()};
  std::vector<Arguments> candidates;
  if (context.example_shapes) completer.add_like(*context.example_shapes, candidates);
  if (candidates.empty()) completer.add_inferred(candidates);
  return candidates;
}

}  // namespace

Preprocessing preprocessing_of(const LoadedModel& model, PreprocessingFlags flags) {
  // A preset on the command line starts afresh.
  if (!flags.contains("preprocess")) flags.merge(model.parse_extra_file("preprocess.json", preprocessing_from_json));
  return parse_preprocessing(flags);
}

InputContext input_context(LoadedModel& model, const InputOptions& options) {
  TensorHints hints = hints_from_graph(model.module(), model.graph(), model.schema());
  const auto example = model.source().example_shapes(model.options().method);
  if (example) add_example_shapes(example->arguments, model, hints);
  add_text_roles(model, options.text.roles, hints);
  const ModelTask stated = task_of(model, options.task);
  const std::optional<Task> task = stated.task;
  const bool has_tokenizer =
      !options.text.tokenizer.empty() || model.file().facts().extra_files.contains("tokenizer.json");
  if (options.text.prefix && (!has_tokenizer || is_photo_tower(model)))
    throw Error(ExitCode::BadInput, "--prefix goes before a text, and this call takes none",
                options.text.classes.empty() ? "" : "--class-template sets the sentence for each class.");
  const bool is_detr = task == Task::Detect && looks_like_detr(model.module(), model.graph());
  for (auto& entry : hints) {
    entry.second.feeds_detr = is_detr;
    entry.second.feeds_transcriber = task == Task::Transcribe;
    if (task == Task::Detect || task == Task::Segment || task == Task::Depth || task == Task::Image)
      entry.second.feeds_classifier = false;
  }
  if (task == Task::Image) add_accepted_shapes(model, example, hints);
  if (task == Task::Transcribe) add_window_limit(model, options, hints);
  return {options,
          hints,
          preprocessing_of(model, options.preprocessing),
          example,
          text_binder_for(model, hints, options.text, chosen_framing(stated, options.text)),
          task,
          unchosen_prompts(stated, options.text),
          is_photo_tower(model)};
}

Arguments complete_arguments(const LoadedModel& model, const InputContext& context, uint64_t seed,
                             const BindGiven& bind) {
  Completer completer(model, context, seed, bind);
  std::vector<size_t> missing = completer.missing();
  std::erase_if(missing, [&](size_t i) { return completer.companion_of_ids(i).has_value(); });
  if (missing.empty()) return completer.with_companions_of_ids();
  const std::string name = parameters_of(model.schema())[missing.front()].name();
  throw Error(ExitCode::BadInput, concat("nothing gives input ", name),
              concat("The method is ", signature_of(model.schema()), "\n-i ", name, "=VALUE gives it to every item."));
}

std::vector<Arguments> candidate_arguments(LoadedModel& model, const InputOptions& options) {
  std::vector<Arguments> candidates = unchecked_candidates(model, options);
  for (const Arguments& candidate : candidates) model.require_accepted(candidate.values);
  return candidates;
}

}  // namespace mpsrun
