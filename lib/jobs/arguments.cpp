#include "jobs/arguments.h"

#include <numeric>

#include "base/text.h"
#include "formats/nested.h"
#include "jobs/blanks.h"
#include "jobs/input_dtypes.h"
#include "jobs/presenting.h"
#include "model/examples.h"
#include "model/input_hints.h"
#include "values/bind.h"
#include "values/containers.h"

namespace mpsrun {
namespace {

using Shape = std::vector<int64_t>;

// Keyword examples are stored in any order, so the orders are tried, up to this many parameters.
constexpr size_t most_reordered = 4;

void warn_of_other_rate(Arguments& arguments) {
  static const std::set<std::string> names{"sr", "fs", "rate", "sample_rate", "sampling_rate", "samplerate"};
  const auto told =
      std::ranges::find_if(arguments.info, [](const ValueInfo& info) { return names.contains(info.name); });
  const int64_t* rate = told != arguments.info.end() && told->value ? std::get_if<int64_t>(&*told->value) : nullptr;
  for (const ValueInfo& info : arguments.info) {
    if (rate == nullptr || !info.sample_rate || *info.sample_rate == *rate) continue;
    arguments.findings.push_back(
        {.kind = "sample_rate_differs",
         .severity = Severity::Warning,
         .message = concat("input ", info.name, " is at ", *info.sample_rate, " Hz, and ", told->name, " is ", *rate),
         .hint = concat("--sample-rate ", *rate, " converts it.")});
  }
}

class Completer {
 public:
  Completer(const Subject& subject, const InputContext& context, const BindGiven& bind)
      : subject_(subject),
        parameters_(parameters_of(subject.schema())),
        hints_(context.hints),
        maker_(hints_, subject.job().seed),
        reader_(maker_, context.preprocessing),
        given_(bind(reader_)) {}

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

  Arguments from_bundled(const Stack& example) {
    return assemble("bundled example",
                    [&](size_t i) { return i < example.size() ? std::optional(example[i]) : std::nullopt; });
  }

  void add_traced(const Stack& example, std::vector<Arguments>& candidates) {
    if (example.size() != parameters_.size()) return;
    std::vector<size_t> order(example.size());
    std::iota(order.begin(), order.end(), 0);
    do {
      const auto fits = [&](size_t i) { return example[order[i]].type()->isSubtypeOf(*parameters_[i].type()); };
      if (!std::ranges::all_of(order, fits)) continue;
      add(assemble("traced example", [&](size_t i) { return like_example(example, order, i); }), candidates);
    } while (order.size() <= most_reordered && std::ranges::next_permutation(order).found);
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
            command_to_complete(subject_, names));
      }
      Arguments arguments = assemble(
          "inferred", [&](size_t i) { return values.contains(i) ? std::optional(values.at(i)) : std::nullopt; });
      arguments.inferred = names;
      add(std::move(arguments), candidates);
    }
  }

 private:
  static void add(Arguments arguments, std::vector<Arguments>& candidates) {
    const auto same_form = [](const ValueInfo& a, const ValueInfo& b) {
      return a.shape == b.shape && a.dtype == b.dtype;
    };
    const auto is_same = [&](const Arguments& other) {
      return std::ranges::equal(other.info, arguments.info, same_form);
    };
    if (std::ranges::none_of(candidates, is_same)) candidates.push_back(std::move(arguments));
  }

  std::optional<c10::IValue> fallback_for(size_t i) const {
    if (parameters_[i].default_value()) return parameters_[i].default_value();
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

  // Masks and further indices take the shape of the token ids.
  std::optional<Shape> shape_of_ids() const {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (maker_.hint(parameters_[i].name()).embedding_rows && given_shape(i)) return given_shape(i);
    }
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
      return maker_.generate({*shape, !hint.dtype && like_ids ? at::kLong : hint.dtype}, name);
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
    fit_input_dtypes(arguments, subject_, maker_);
    for (size_t i = 0; i < parameters_.size(); ++i) {
      visit_leaves(arguments.values[i], parameters_[i].name(), [&](const std::string& name, const c10::IValue& leaf) {
        ValueInfo& info = arguments.info.emplace_back(describe_form(name, leaf));
        info.source = sources[i];
        info.detail = maker_.filling_of(name);
        if (given_[i]) reader_.describe_origin(info);
        if (reasons_.contains(name)) info.detail = concat(reasons_.at(name), "; ", info.detail);
      });
    }
    std::ranges::copy(reader_.findings(), std::back_inserter(arguments.findings));
    warn_of_other_rate(arguments);
    return arguments;
  }

  const Subject& subject_;
  std::vector<c10::Argument> parameters_;
  const TensorHints& hints_;
  TensorMaker maker_;
  ValueReader reader_;
  Given given_;
  std::map<std::string, std::string> reasons_;
  size_t attempt_ = 0;
};

// Where no weight demands a dtype, the one that the model was traced with is the best guess.
void add_traced_forms(const Stack& example, const c10::FunctionSchema& schema, TensorHints& hints) {
  const std::vector<c10::Argument> parameters = parameters_of(schema);
  for (size_t i = 0; i < std::min(example.size(), parameters.size()); ++i) {
    visit_leaves(example[i], parameters[i].name(), [&](const std::string& name, const c10::IValue& leaf) {
      if (leaf.isTensor()) hints[name].traced_shape = leaf.toTensor().sizes().vec();
      if (leaf.isTensor() && !hints[name].demand) hints[name].dtype = leaf.toTensor().scalar_type();
    });
  }
}

}  // namespace

InputContext input_context(Subject& subject) {
  TensorHints hints = input_hints(subject.module(), subject.graph(), subject.schema());
  const auto traced = traced_example(subject.file().facts(), subject.job().method);
  if (traced) add_traced_forms(*traced, subject.schema(), hints);
  return {hints, preprocessing_of(subject), traced};
}

Arguments complete_arguments(const Subject& subject, const InputContext& context, const BindGiven& bind) {
  Completer completer(subject, context, bind);
  const std::vector<size_t> missing = completer.missing();
  if (missing.empty()) return completer.as_given();
  const std::string name = parameters_of(subject.schema())[missing.front()].name();
  throw Error(
      ExitCode::BadInput, concat("nothing gives input ", name),
      concat("The method is ", signature_of(subject.schema()), "\n-i ", name, "=VALUE gives it to every item."));
}

std::vector<Arguments> candidate_arguments(Subject& subject) {
  const Job& job = subject.job();
  const InputContext context = input_context(subject);
  Completer completer(subject, context,
                      [&](ValueReader& reader) { return bind_given(subject.schema(), job.inputs, reader); });
  // Reading a bundled example runs a method.
  const bool may_run = job.command != Command::Inspect || job.inspect_runs;
  if (may_run && (job.inputs.empty() || !completer.missing().empty())) {
    if (const auto bundled = bundled_example(subject.module(), job.method)) return {completer.from_bundled(*bundled)};
  }
  if (completer.missing().empty()) return {completer.as_given()};
  std::vector<Arguments> candidates;
  if (context.traced_example) completer.add_traced(*context.traced_example, candidates);
  if (candidates.empty()) completer.add_inferred(candidates);
  return candidates;
}

}  // namespace mpsrun
