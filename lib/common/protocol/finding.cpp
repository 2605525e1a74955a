#include "protocol/finding.h"

#include <algorithm>
#include <map>
#include <utility>

namespace mpsrun {
namespace {

const std::map<FindingKind, std::string_view>& names() {
  static const std::map<FindingKind, std::string_view> all{
      {FindingKind::DeviceChosen, "device_chosen"},
      {FindingKind::EngineChosen, "engine_chosen"},
      {FindingKind::SavedOnGpu, "saved_on_gpu"},
      {FindingKind::NoChecksums, "no_checksums"},
      {FindingKind::LibraryLoaded, "library_loaded"},
      {FindingKind::MobileOptimized, "mobile_optimized"},
      {FindingKind::FileAccess, "file_access"},
      {FindingKind::EvalMode, "eval_mode"},
      {FindingKind::TrainingMode, "training_mode"},
      {FindingKind::InputNarrowed, "input_narrowed"},
      {FindingKind::InputWidened, "input_widened"},
      {FindingKind::PreprocessingAssumed, "preprocessing_assumed"},
      {FindingKind::SampleRateDiffers, "sample_rate_differs"},
      {FindingKind::TextCut, "text_cut"},
      {FindingKind::RecordingCut, "recording_cut"},
      {FindingKind::PromptNotChosen, "prompt_not_chosen"},
      {FindingKind::ClassesOnCpu, "classes_on_cpu"},
      {FindingKind::PictureNotSaved, "picture_not_saved"},
      {FindingKind::StillNormalised, "still_normalised"},
      {FindingKind::NotPadded, "not_padded"},
      {FindingKind::BatchSizeFixed, "batch_size_fixed"},
      {FindingKind::MixedDtypes, "mixed_dtypes"},
      {FindingKind::MovedAttribute, "moved_attribute"},
      {FindingKind::MovedConstant, "moved_constant"},
      {FindingKind::BakedDevice, "baked_device"},
      {FindingKind::DefaultDevice, "default_device"},
      {FindingKind::WeightWidened, "weight_widened"},
      {FindingKind::NoQuantizedKernel, "no_quantized_kernel"},
      {FindingKind::CostUnknown, "cost_unknown"},
      {FindingKind::NotFrozen, "not_frozen"},
      {FindingKind::DtypeCast, "dtype_cast"},
      {FindingKind::ValuesClamped, "values_clamped"},
      {FindingKind::Float64, "float64"},
      {FindingKind::Float64Narrowed, "float64_narrowed"},
      {FindingKind::OwnCpuWork, "own_cpu_work"},
      {FindingKind::CpuFallback, "cpu_fallback"},
      {FindingKind::UnsupportedOperator, "unsupported_operator"},
      {FindingKind::Equivalent, "equivalent"},
      {FindingKind::Workaround, "workaround"},
      {FindingKind::UnusedFlag, "unused_flag"},
      {FindingKind::Tie, "tie"},
      {FindingKind::WrongKernel, "wrong_kernel"},
      {FindingKind::AsksDevice, "asks_device"},
      {FindingKind::NanOutput, "nan_output"},
      {FindingKind::OutputWidened, "output_widened"},
      {FindingKind::OutputNotSaved, "output_not_saved"},
      {FindingKind::OutputClipped, "output_clipped"},
      {FindingKind::StateReset, "state_reset"},
      {FindingKind::GroupRejected, "group_rejected"},
      {FindingKind::GroupLimited, "group_limited"},
      {FindingKind::GroupHalved, "group_halved"},
      {FindingKind::ItemsRunAlone, "items_run_alone"},
      {FindingKind::ItemsRedone, "items_redone"},
      {FindingKind::EngineChanged, "engine_changed"},
      {FindingKind::SettingIgnored, "setting_ignored"},
      {FindingKind::ContextLimited, "context_limited"},
      {FindingKind::ChatFormatUnknown, "chat_format_unknown"},
      {FindingKind::SilenceSkipped, "silence_skipped"},
      {FindingKind::RepeatsBroken, "repeats_broken"},
      {FindingKind::PlanAbandoned, "plan_abandoned"},
      {FindingKind::ShapesUnchecked, "shapes_unchecked"},
      {FindingKind::StateNotFollowed, "state_not_followed"},
      {FindingKind::NotJudged, "not_judged"},
      {FindingKind::WorkerRenewed, "worker_renewed"},
      {FindingKind::TooLarge, "too_large"},
      {FindingKind::CpuFaster, "cpu_faster"},
      {FindingKind::TimingNoise, "timing_noise"},
      {FindingKind::TimingDrift, "timing_drift"},
      {FindingKind::DebugBuild, "debug_build"},
      {FindingKind::BaselineDiffers, "baseline_differs"},
      {FindingKind::SpeedNotChecked, "speed_not_checked"},
      {FindingKind::EmulatorUsed, "emulator_used"},
      {FindingKind::NothingRecorded, "nothing_recorded"},
      {FindingKind::NoGpu, "no_gpu"},
      {FindingKind::Rosetta, "rosetta"},
      {FindingKind::VariableSet, "variable_set"},
      {FindingKind::InputsUnknown, "inputs_unknown"},
      {FindingKind::ScanOnly, "scan_only"},
      {FindingKind::UntakenBranch, "untaken_branch"},
      {FindingKind::SilentHazard, "silent_hazard"},
      {FindingKind::NeedsNewerMacos, "needs_newer_macos"},
      {FindingKind::NotOnMacos, "not_on_macos"},
      {FindingKind::PlainMoveFails, "plain_move_fails"},
      {FindingKind::AlsoDiverges, "also_diverges"},
      {FindingKind::Verified, "verified"},
  };
  return all;
}

}  // namespace

std::string_view name_of(FindingKind kind) { return names().at(kind); }

std::optional<FindingKind> finding_kind_named(std::string_view name) {
  const auto found = std::ranges::find_if(names(), [&](const auto& entry) { return entry.second == name; });
  return found == names().end() ? std::nullopt : std::optional(found->first);
}

bool has_kind(const Findings& findings, FindingKind kind) {
  return std::ranges::count(findings, kind, &Finding::kind) > 0;
}

void add_once(Findings& findings, Finding finding) {
  const auto is_same = [&](const Finding& other) {
    return other.message == finding.message && other.where == finding.where;
  };
  if (std::ranges::none_of(findings, is_same)) findings.push_back(std::move(finding));
}

void remove_repeats(Findings& findings) {
  for (Finding& finding : std::exchange(findings, {})) add_once(findings, std::move(finding));
}

void add_new(Findings& findings, const Findings& more) {
  for (const Finding& finding : more) add_once(findings, finding);
}

void add_all(Findings& findings, const Findings& more) { findings.insert(findings.end(), more.begin(), more.end()); }

Findings findings_of(const Error& error) {
  const auto* with_findings = dynamic_cast<const ErrorWithFindings*>(&error);
  return with_findings != nullptr ? with_findings->findings() : Findings();
}

Finding engine_changed(const Problem& cause, Severity severity) {
  return {FindingKind::EngineChanged, severity, "libtorch computes in place of MLX: " + cause.message, cause.where};
}

}  // namespace mpsrun
