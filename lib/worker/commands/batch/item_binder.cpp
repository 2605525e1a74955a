#include "commands/batch/item_binder.h"

#include <nlohmann/json.hpp>

#include "base/fingerprint.h"
#include "base/text.h"
#include "base/wording.h"
#include "commands/batch/joining.h"
#include "commands/options.h"
#include "data/tensor/dtype.h"
#include "data/tensor/schema.h"
#include "graph/runtime/exceptions.h"
#include "measure/compare/compare.h"
#include "tasks/arguments/given_texts.h"

namespace mpsrun {
namespace {

std::optional<DtypeCast> dtype_cast_of(const Job& job, const Device& device) {
  if (const auto dtype = parse_dtype(job.dtype)) return DtypeCast{*dtype};
  const bool narrows = job.float64 == Float64Policy::Cast && !device.holds(at::kDouble);
  return narrows ? std::optional(DtypeCast{at::kFloat, true}) : std::nullopt;
}

bool has_words(std::string_view table) {
  const std::string_view last_row = trim(table).substr(trim(table).find_last_of("\r\n") + 1);
  return std::ranges::count_if(last_row, [](unsigned char c) { return std::isalpha(c) != 0 && c != 'e'; }) > 0;
}

// A cut is about one item, so it goes into that item's line.
void move_cuts_to_warnings(BoundItem& bound) {
  for (Finding& finding : std::exchange(bound.arguments.findings, {})) {
    const bool is_cut = finding.kind == FindingKind::TextCut || finding.kind == FindingKind::RecordingCut;
    if (is_cut) finding.message = concat("item ", excerpt(bound.sent.id), ": ", finding.message);
    (is_cut ? bound.warnings : bound.arguments.findings).push_back(std::move(finding));
  }
}

// Here and not in the cast, so that the CPU checks the values that the device gets.
void clamp_own_values(BoundItem& bound, const c10::FunctionSchema& schema, const DtypeCast& dtype_cast) {
  for (const size_t i : bound.own) {
    bool was_clamped = false;
    bound.arguments.values[i] = map_tensors(bound.arguments.values[i], [&](const at::Tensor& tensor) {
      const std::optional<at::Tensor> clamped = clamped_for(tensor, dtype_cast);
      was_clamped = was_clamped || clamped;
      return clamped.value_or(tensor);
    });
    if (!was_clamped) continue;
    bound.warnings.push_back(
        {FindingKind::ValuesClamped, Severity::Warning,
         concat("item ", excerpt(bound.sent.id), ": values of input ", parameters_of(schema)[i].name(),
                " beyond the range of ", dtype_name(dtype_cast.to), " were clamped")});
  }
}

double magnitude_of(const at::Tensor& tensor) {
  if (!tensor.is_floating_point() || tensor.numel() == 0) return 0;
  const auto range_of = [](const at::Tensor& values) {
    const auto [least, most] = values.aminmax();
    return std::pair(least.item<double>(), most.item<double>());
  };
  const at::Tensor values = tensor.to(at::kFloat);
  auto [lowest, highest] = range_of(values);
  if (!std::isfinite(lowest) || !std::isfinite(highest))
    std::tie(lowest, highest) = range_of(values.nan_to_num(0, 0, 0));
  return std::max(highest, lowest <= mask_level ? 0 : -lowest);
}

}  // namespace

uint64_t seed_of(const Item& item, uint64_t seed) {
  return std::stoull(fingerprint(concat(seed, ' ', item.id)).substr(0, 16), nullptr, 16);
}

ItemBinder::ItemBinder(LoadedModel& model, const Job& job, const Device& device)
    : model_(model),
      job_(job),
      context_(input_context(model, input_options(job))),
      dtype_cast_(dtype_cast_of(job, device)) {
  TensorMaker maker(context_.hints, job.seed);
  ValueReader reader(maker, context_.preprocessing);
  shared_ = bind_given(model.schema(), job.inputs, reader, true);
  context_.column_orders = &column_orders_;
  if (job_.text.is_shared && context_.task == Task::Embed)
    throw Error(ExitCode::BadInput, "--text makes a pair with each item, and the model embeds one text at a time",
                "--prefix goes before each item's text.");
}

Findings ItemBinder::try_padding(LoadedModel& model, CpuReference& cpu) {
  if (!context_.text->has_tokenizer()) return {};
  Findings findings;
  const auto bind_text = [&](const std::string& text) {
    const bool needs_pair = context_.task == Task::Question && !job_.text.is_shared;
    BoundItem trial{{.id = "0", .texts = needs_pair ? std::vector{text, text} : std::vector{text}}};
    fill(trial);
    return trial.arguments;
  };
  padding_ = TextPadding::choose(model, cpu, context_, job_.batch, bind_text, findings);
  return findings;
}

std::vector<TextParts> ItemBinder::after_shared_text(const std::vector<TextParts>& own) const {
  if (!job_.text.is_shared) return own;
  if (own.size() > 1) throw Error(ExitCode::BadInput, "it has two texts, and --text gives a third");
  return {parts_of(job_.text.texts).front(), own.front()};
}

Given ItemBinder::read_file_item(const std::string& path, ValueReader& reader) const {
  const bool has_shared_ids =
      !shared_.empty() && shared_.front() && !is_named_like_prose(path) && !job_.text.files_are_texts;
  if (has_shared_ids || !is_text_file(model_.schema(), context_, path))
    return bind_file(model_.schema(), shared_, DataFile(path), path, reader);
  const TextParts text = prose_in_file(path);
  Given given(shared_.size());
  about(path, [&] { bind_texts(context_, after_shared_text({text}), shared_, given, reader); });
  return given;
}

Given ItemBinder::read(const Item& item, ValueReader& reader) const {
  if (!item.messages.empty())
    throw Error(ExitCode::BadInput, R"(it has "messages", and the model does not generate text)");
  if (item.row && context_.text->has_tokenizer() && has_words(join(item.row->cells)))
    throw Error(ExitCode::BadInput, concat("row ", item.row->line, " has text in it"),
                "--text-column NAME says which column the tokenizer gets.");
  if (item.row) return bind_row(model_.schema(), shared_, *item.row, reader);
  std::vector<TextParts> texts = parts_of(item.texts);
  for (const std::string& path : item.text_files) texts.push_back(parts_of_file(path));
  if (item.record.empty() && texts.empty()) return read_file_item(item.path, reader);
  Given given =
      item.record.empty() ? Given(shared_.size()) : bind_record(model_.schema(), parse_json(item.record), reader);
  if (!texts.empty()) bind_texts(context_, after_shared_text(texts), shared_, given, reader);
  return given;
}

void ItemBinder::learn_columns(const Item& item) {
  TensorMaker maker(context_.hints, 0);
  ValueReader reader(maker, context_.preprocessing);
  try {
    read(item, reader);
  } catch (const std::exception&) {
    return;  // The item's own line will say so.
  }
  column_orders_.learn(reader.headers());
}

void ItemBinder::fill(BoundItem& bound) const {
  const Item& item = bound.sent;
  if (item.defect) throw Error(ExitCode::BadInput, *item.defect);
  bound.seed = seed_of(item, job_.seed);
  bound.arguments = complete_arguments(model_, context_, bound.seed, [&](ValueReader& reader) {
    Given given = read(item, reader);
    for (size_t i = 0; i < given.size(); ++i) {
      if (given[i]) bound.own.push_back(i);
      if (!given[i]) given[i] = shared_[i];
    }
    return given;
  });
  if (job_.text.is_shared && !bound.arguments.prepared.text)
    throw Error(ExitCode::BadInput, "it has no text to make a pair with --text");
  // A mask that was filled in has the item's own shape.
  for (size_t i = 0; i < shared_.size(); ++i) {
    const bool follows_item = !shared_[i] && !tensors_in(bound.arguments.values[i]).empty() &&
                              !parameters_of(model_.schema())[i].default_value();
    if (follows_item && std::ranges::count(bound.own, i) == 0) bound.own.push_back(i);
  }
  std::ranges::sort(bound.own);
  move_cuts_to_warnings(bound);
  model_.require_accepted(pieces_of(bound, job_.batch.chunk).front());
  // `compare` hands one side's values to the other, and checks neither against the CPU.
  if (dtype_cast_ && job_.command != Command::Compare) clamp_own_values(bound, model_.schema(), *dtype_cast_);
  finish(bound);
}

void ItemBinder::finish(BoundItem& bound) const {
  if (padding_) padding_->pad(bound);
  for (const size_t i : bound.own) {
    bound.signature += concat(i, ':', call_signature({bound.arguments.values[i]}));
    std::ranges::transform(tensors_in(bound.arguments.values[i]), std::back_inserter(bound.magnitudes), magnitude_of);
  }
}

BoundItem ItemBinder::further_call(const BoundItem& first, size_t index) const {
  BoundItem call{.sent = {.index = first.sent.index, .id = first.sent.id, .suspect = first.sent.suspect},
                 .arguments = first.arguments,
                 .own = first.own,
                 .seed = first.seed};
  Stack& values = call.arguments.values;
  values = first.arguments.prepared.calls->arguments_of(index, values);
  try {
    model_.require_accepted(values);
    finish(call);
  } catch (const Error& error) {
    call.error = error;
  }
  return call;
}

BoundItem ItemBinder::bind(Item item) const {
  BoundItem bound{std::move(item)};
  try {
    fill(bound);
  } catch (const Error& error) {
    bound.error = error;
  } catch (const std::exception& error) {
    bound.error = Error(ExitCode::BadInput, first_line(message_of(error)));
  }
  return bound;
}

}  // namespace mpsrun
