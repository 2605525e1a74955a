#include "commands/fix/exported.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "commands/fix/repairing_run.h"
#include "commands/generate/setup.h"
#include "commands/quantize/output_cost.h"
#include "commands/quantize/savings.h"
#include "commands/rewriter.h"
#include "data/tensor/dtype.h"
#include "device/faults/findings.h"
#include "device/host.h"
#include "graph/adapt/fix/call_repairs.h"
#include "graph/adapt/hazards.h"
#include "graph/adapt/support/static_check.h"
#include "graph/adapt/workarounds.h"
#include "measure/diagnose/plain_move.h"
#include "tasks/arguments/task.h"

namespace mpsrun {
namespace {

struct FixedProgram {
  std::string method;
  std::string inputs_file;
  Verification verification;
};

Json describe_casts(const std::vector<DtypeCast>& casts) {
  Json all = Json::array();
  for (const DtypeCast& cast : casts) {
    all.push_back({{"to", dtype_name(cast.to)},
                   {"only_float64", cast.only_float64},
                   {"keeps_float32", cast.keeps_float32},
                   {"keeps_angles", cast.keeps_angles}});
  }
  return all;
}

// A branch that was not run may meet it too.
std::optional<mps_rules::MetFault> fault_of_biases_in_any_branch(const Program& program) {
  if (!has_branches(program) || !separate_biases(*program.copy().graph)) return std::nullopt;
  return fault_of_biases_on_any_mac();
}

class ProgramFixer {
 public:
  ProgramFixer(const FixDevices& devices, const Job& job, Context& context)
      : devices_(devices), job_(job), context_(context), rewriter_(job, context) {}

  // Runs it, and notes what Python is to change in it. `job` has the program's own dtype.
  void add(LoadedModel& program, const Call& call, const Job& job, OutputKind kind) {
    const Device& device = *devices_.mps;
    const FrozenModel frozen = freeze_model(program, call.inputs, device, job.optimize, context_);
    context_.add_new(frozen.findings);
    SessionOptions options = session_options(job);
    options.adapt.generates = kind != OutputKind::Any;
    const auto [run, fault_of_biases] = run_for_fixing(program, frozen.program, call, device, job, options, context_);
    const auto of_biases = fault_of_biases ? fault_of_biases : fault_of_biases_in_any_branch(frozen.program);
    if (of_biases) context_.add_new({workaround_finding(*of_biases)});
    const AdaptedModel& adapted = run.runner().adapted();
    const CallRepairs repairs = repairs_by_call(program, call.inputs, adapted);
    context_.add_new(repairs.findings);
    context_.add_new(find_size_hazards(frozen.program, context_.report.findings));

    Leaves inputs;
    for (const c10::IValue& value : program.source().flat_arguments(adapted.inputs))
      inputs.push_back({concat("input ", inputs.size()), value});
    fixed_.push_back(
        {program.options().method, rewriter_.hand_over(inputs), {run, call, devices_, job.comparison, kind}});
    programs_[program.source().program_name()] = {
        {"inputs", fixed_.back().inputs_file},      {"quantized", hand_over(program.quantized_weights())},
        {"casts", describe_casts(adapted.casts)},   {"on_host", repairs.on_host},
        {"contiguous", repairs.contiguous},         {"in_float32", repairs.in_float32},
        {"separates_biases", of_biases.has_value()}};
  }

  bool has(const std::string& method) const { return std::ranges::count(fixed_, method, &FixedProgram::method) > 0; }

  // Python has the real devices, and this process the emulator.
  void write_and_verify(const LoadedModel& model) const {
    context_.enter(Stage::Write);
    return_free_memory();
    std::vector<const Device*> real = devices_.all();
    std::erase_if(real, [](const Device* device) { return device->info().emulated; });
    rewriter_.run({{"source", std::filesystem::absolute(model.file().path()).string()},
                   {"programs", programs_},
                   {"extra_files", new_extra_files(context_)},
                   {"devices", texts_of(real, [](const Device* device) { return device->handle().str(); })}});
    model.file().require_unchanged();

    context_.enter(Stage::Device);
    for (const FixedProgram& program : fixed_) {
      const Verification& verification = program.verification;
      for (const Device* device : real)
        verification.require_right(*device, rewriter_.outputs_for(program.inputs_file, device->handle().str()));
      LoadOptions options = model.options();
      std::tie(options.path, options.name, options.method) =
          std::tuple(rewriter_.written(), job_.output, program.method);
      options.quantized_bits = 0;
      const LoadedModel reloaded(open_model(options, context_), context_);
      context_.enter(Stage::Device);
      verification.require_right(*devices_.mps,
                                 [&] { return run_after_plain_move(reloaded, verification.inputs(), *devices_.mps); });
    }
    context_.enter(Stage::Write);
    rewriter_.keep_as(job_.output);
  }

 private:
  Json hand_over(const std::vector<QuantizedWeight>& weights) {
    Json all = Json::array();
    for (const auto& [paths, is_transposed, bytes_before, packed] : weights) {
      Leaves tensors{{"codes", packed.codes}, {"scales", packed.scales}};
      if (packed.offsets.defined()) tensors.push_back({"offsets", packed.offsets});
      all.push_back({{"paths", paths}, {"is_transposed", is_transposed}, {"file", rewriter_.hand_over(tensors)}});
    }
    return all;
  }

  const FixDevices& devices_;
  const Job& job_;
  Context& context_;
  Rewriter rewriter_;
  Json programs_ = Json::object();
  std::vector<FixedProgram> fixed_;
};

// Those that a short generation shows the need for.
Workarounds repaired_by_generating(GenerationSetup& setup, const Prompt& prompt, const Device& device, uint64_t seed) {
  BackendOptions options = setup.backend_options();
  options.chooses_engine = false;
  const std::unique_ptr<Generator> generator =
      setup.make_generator(SharedDevice(SharedDevice(), &device), options, setup.rules().with_fixed_length(3));
  setup.report_on(*generator, [&] { generator->generate({prompt, seed, TokenChecks::EveryToken}); });
  return generator->backend().workarounds();
}

// With the start of a real prompt, since a sample has random tokens after an empty cache.
void add_generating_programs(ProgramFixer& fixer, LoadedModel& model, const Device& device, Job job, Context& context) {
  constexpr int64_t most_tokens = 16;
  GenerationSetup setup(job, model, context);
  const Prompt prompt = setup.first_prompt_of_flags();
  setup.report_cost();
  if (job.repair) job.workarounds = repaired_by_generating(setup, prompt, device, job.seed);
  const std::optional<std::vector<std::string>> repair_flags = context.report.repair_flags;
  std::vector<at::Tensor> source;
  if (LoadedModel* encoder = setup.model().encoder()) {
    fixer.add(*encoder, {prompt.source->inputs, std::nullopt}, job, OutputKind::Encoding);
    for (const Leaf& leaf : CpuReference(*encoder).run(prompt.source->inputs, job.seed).outputs)
      source.push_back(leaf.value.toTensor());
  }
  const DecoderForm& form = setup.model().form();
  const auto count = std::min<int64_t>({std::ssize(prompt.tokens), most_tokens, form.most_tokens_in_call()});
  const DecoderCall call{0, count, count, std::min(2 * most_tokens, form.context()), true};
  fixer.add(model, {decoder_arguments(call, prompt.tokens, form.blank_caches(call.capacity), source), std::nullopt},
            job, OutputKind::Logits);
  context.report.repair_flags = repair_flags;
}

// With its own sample. Only what it finds goes into the report.
void add_other_program(ProgramFixer& fixer, const LoadedModel& model, const std::string& method, const Job& job,
                       Context& context) {
  const Report before = context.report;
  const std::unique_ptr<LoadedModel> program = model.load_program(method, context);
  add_quantized_weights(*program, job, context);
  Job own = without_prompt(job);
  own.preprocessing.clear();
  own.comparison.ignored_outputs.clear();
  // A spectrogram is computed in float32, whatever the model's dtype.
  if (is_whisper(model) && method == "features") own.dtype.clear();
  fixer.add(*program, bind_and_run_reference(*program, input_options(own), false, context), own, OutputKind::Any);
  Report& report = context.report;
  std::tie(report.inputs, report.outputs, report.comparison) =
      std::tie(before.inputs, before.outputs, before.comparison);
  if (before.repair_flags) report.repair_flags = before.repair_flags;
}

}  // namespace

void write_fixed_programs(LoadedModel& model, const FixDevices& devices, const Job& job, Context& context) {
  if (!model.is_exported())
    throw Error(ExitCode::BadInput, concat(job.model, " is TorchScript, of which no .pt2 can be made"),
                "Give -o a name that ends in .pt, or export the model with torch.export.");
  if (job.method != "forward" && model.file().facts().extra_files.contains("generation_config.json"))
    throw Error(ExitCode::BadInput, "a fixed .pt2 holds all programs of a model that generates", "Leave --method out.");
  ProgramFixer fixer(devices, job, context);
  const bool generates = generates_text(model, job.answer.task);
  if (generates) {
    add_generating_programs(fixer, model, *devices.mps, job, context);
  } else {
    const Call call = bind_and_run_reference(model, input_options(job), false, context);
    report_cost(model, call, job, context);
    fixer.add(model, call, job, OutputKind::Any);
  }
  std::vector<std::string> methods{job.method};
  for (const MethodInfo& other : model.source().other_methods()) {
    if (!fixer.has(other.name)) add_other_program(fixer, model, other.name, job, context);
    methods.push_back(other.name);
  }
  fixer.write_and_verify(model);
  const std::vector<ValueInfo> inputs = context.report.inputs.value_or(std::vector<ValueInfo>());
  Finding note = verified(concat(join(methods), methods.size() == 1 ? " was" : " were", " reloaded in Python"), devices,
                          generates ? std::vector<ValueInfo>() : inputs);
  if (generates) note.message += ", for the start of one prompt only";
  context.add({note});
}

}  // namespace mpsrun
