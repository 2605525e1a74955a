#include "graph/import/pt2/source.h"

#include "base/text.h"
#include "base/wording.h"
#include "data/formats/torch_save.h"
#include "data/tensor/schema.h"
#include "graph/import/missing_operator.h"
#include "graph/import/pt2/input_rules.h"
#include "graph/import/pt2/module_builder.h"
#include "graph/import/pt2/scope.h"
#include "graph/runtime/exceptions.h"

namespace mpsrun::pt2 {
namespace {

// Whatever libtorch objects to in a file's content makes it a damaged file.
template <class Work>
auto as_reading(const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    if (is_out_of_memory(error)) throw;
    throw damaged(excerpt(first_line(trim(message_of(error))), 200));
  }
}

// torch.export.save names its one program "model". package_pt2 may hold several, under any names.
std::vector<std::string> program_names(const ZipReader& archive) {
  const std::string folder = archive.top_folder() + "models/";
  const std::string extension = ".json";
  std::vector<std::string> names;
  for (const std::string& entry : archive.names()) {
    if (entry.starts_with(folder) && entry.ends_with(extension))
      names.push_back(entry.substr(folder.size(), entry.size() - folder.size() - extension.size()));
  }
  if (names.empty()) throw damaged("it holds no model");
  std::ranges::stable_partition(names, [](const std::string& name) { return name == "model"; });
  return names;
}

// The method that a program is known as.
std::string method_of(const std::string& program, const ZipReader& archive) {
  const std::vector<std::string> all = program_names(archive);
  const bool is_main = all.size() == 1 || (program == "model" && std::ranges::count(all, "forward") == 0);
  return is_main ? "forward" : replace_all(program, ".", "_");
}

// By its own name, or else as a method. The first, if none is that.
std::string program_for(const std::string& method, const ZipReader& archive) {
  const std::vector<std::string> all = program_names(archive);
  if (std::ranges::count(all, method) > 0) return method;
  std::vector<std::string> named = all;
  std::erase_if(named, [&](const std::string& name) { return method_of(name, archive) != method; });
  if (named.size() > 1) {
    throw Error(ExitCode::BadModelFile, concat("has several programs that are known as ", method, ": ", join(named)),
                "Give them names without dots.");
  }
  return named.empty() ? all.front() : named.front();
}

Program read_program(const ZipReader& archive, const std::string& name) {
  return parse_program(archive.read(concat(archive.top_folder(), "models/", name, ".json")));
}

MethodInfo describe_method(const std::string& method, const Signature& signature) {
  std::vector<c10::Argument> arguments{c10::Argument("self")};
  for (const c10::Argument& parameter : signature.parameters())
    arguments.emplace_back(parameter.name(), parameter.type());
  return {method, signature_of(c10::FunctionSchema(method, "", arguments, {})), ""};
}

StoredTensors stored_tensors_of(const ZipReader& archive, const std::string& program) {
  if (archive.has(archive.top_folder() + "byteorder") && archive.read(archive.top_folder() + "byteorder") == "big")
    throw Error(ExitCode::BadModelFile, "was saved on a big-endian machine", "Export it again on another.");
  StoredTensors all;
  for (const char* kind : {"weights", "constants"}) {
    const std::string folder = concat(archive.top_folder(), "data/", kind, '/');
    if (archive.has(concat(folder, program, ".pt"))) {
      throw Error(ExitCode::BadModelFile, "has pickled weights, as PyTorch 2.8 and earlier saved them",
                  "With PyTorch 2.9 or later: torch.export.save(torch.export.load(path), \"model.pt2\")");
    }
    for (auto& [path, tensor] :
         parse_stored_tensors(archive.read(concat(folder, program, '_', kind, "_config.json")))) {
      tensor.file.insert(0, folder);
      all[path] = tensor;
    }
  }
  return all;
}

class Source : public ModelSource {
 public:
  Source(ZipReader archive, ModelArchive file, const std::string& method)
      : file_(std::move(file)),
        archive_(std::move(archive)),
        name_(program_for(method, archive_)),
        method_(method == name_ && method.find('.') == std::string::npos ? method : method_of(name_, archive_)),
        program_(read_program(archive_, name_)),
        stored_(stored_tensors_of(archive_, name_)),
        signature_(program_),
        rules_(program_, signature_.inputs()) {}

  ModelFormat format() const override { return ModelFormat::Exported; }

  std::string saved_on() const override {
    for (const Argument& input : program_.graph.inputs) {
      const auto meta = program_.graph.tensors.find(input.name);
      if (meta != program_.graph.tensors.end() && !meta->second.device.is_cpu()) return meta->second.device.str();
    }
    return {};
  }

  torch::jit::Module load(Purpose purpose, Findings& /*findings*/) const override {
    return build(
        {.checked_rules = purpose == Purpose::Fix ? &rules_ : nullptr, .names_calls = purpose == Purpose::Rewrite});
  }

  torch::jit::Module load_for_plain_move(c10::Device device, const std::string& device_type) const override {
    if (!saved_on().empty() && !saved_on().starts_with(device_type))
      throw Error(ExitCode::BadModelFile, concat("torch.export.load needs ", saved_on(), ", where it was saved"));
    return build({.plain_move_to = device});
  }

  std::string plain_move(const std::string& device_type) const override {
    return concat("torch.export.load(path).module().to(\"", device_type, "\")");
  }

  // Python runs each operator as it stands.
  Executor executor() const override { return Executor::Unoptimized; }

  std::optional<Example> example(const torch::jit::Module& /*module*/, const std::string& /*method*/) const override {
    const std::string file = concat(archive_.top_folder(), "data/sample_inputs/", name_, ".pt");
    std::vector<c10::IValue> leaves;
    try {
      const std::string bytes = archive_.read(file);
      for (const Leaf& part : read_torch_save(ZipReader::in_memory(bytes)))
        visit_leaves(part.value, "",
                     [&](const std::string& /*name*/, const c10::IValue& leaf) { leaves.push_back(leaf); });
    } catch (const std::exception&) {
      return std::nullopt;  // It is optional, and may hold objects that only Python can load.
    }
    const auto fits = [](const c10::IValue& leaf, const UserInput& input) {
      return input.tensor ? leaf.isTensor() : leaf.tagKind() == input.example().tagKind();
    };
    if (!std::ranges::equal(leaves, signature_.inputs(), fits)) return std::nullopt;
    return Example{signature_.arguments_of(leaves), "sample input"};
  }

  std::optional<Example> example_shapes(const std::string& /*method*/) const override {
    std::vector<c10::IValue> leaves(signature_.inputs().size());
    std::ranges::transform(signature_.inputs(), leaves.begin(), &UserInput::example);
    return Example{signature_.arguments_of(leaves), "exported shape"};
  }

  std::optional<c10::IValue> fixed_argument(size_t index) const override {
    return signature_.parameters().at(index).default_value();
  }

  std::optional<Problem> objection_to(const std::vector<c10::IValue>& arguments) const override {
    return rules_.violation(signature_.leaves_of(arguments));
  }

  std::string program_name() const override { return name_; }

  std::vector<c10::IValue> flat_arguments(const std::vector<c10::IValue>& arguments) const override {
    std::vector<c10::IValue> values;
    for (const Leaf& leaf : signature_.leaves_of(arguments)) values.push_back(leaf.value);
    return values;
  }

  void describe(Inspection& inspection) const override {
    inspection.exported_with = program_.torch_version;
    inspection.accepts = rules_.accepted_inputs();
    inspection.conditions = rules_.conditions();
  }

  std::vector<MethodInfo> other_methods() const override {
    std::vector<MethodInfo> methods;
    for (const std::string& name : program_names(archive_)) {
      if (name == name_) continue;
      const std::string method = method_of(name, archive_);
      try {
        methods.push_back(describe_method(method, Signature(read_program(archive_, name))));
      } catch (const Error&) {
        methods.push_back({method, method + "(...)", ""});  // Choosing it says what is wrong.
      }
    }
    return methods;
  }

  void describe_unloadable(Inspection& inspection) const override {
    inspection.methods = other_methods();
    inspection.methods.insert(inspection.methods.begin(), describe_method(method_, signature_));
    std::set<std::string> missing;
    visit_calls(program_.graph, [&](const Call& call) {
      if (const auto op = missing_operator(call)) missing.insert(*op);
    });
    inspection.missing_operators.emplace(missing.begin(), missing.end());
  }

 private:
  torch::jit::Module build(BuildOptions options) const {
    options.method = method_;
    return as_reading([&] {
      const Weights weights = read_weights(archive_, MappedRecords(file_, archive_), stored_);
      return build_module(program_, signature_, weights, options);
    });
  }

  ModelArchive file_;
  ZipReader archive_;
  std::string name_;
  std::string method_;
  Program program_;
  StoredTensors stored_;
  Signature signature_;
  InputRules rules_;
};

}  // namespace

std::unique_ptr<ModelSource> open_source(ZipReader archive, const ModelArchive& file, const std::string& method) {
  return as_reading([&] { return std::make_unique<Source>(std::move(archive), file, method); });
}

}  // namespace mpsrun::pt2
