// Something that mpsrun noticed or did, and that the user should know.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace mpsrun {

// docs/report.md says what each means.
enum class FindingKind : uint8_t {
  DeviceChosen,
  EngineChosen,
  SavedOnGpu,
  NoChecksums,
  LibraryLoaded,
  MobileOptimized,
  FileAccess,
  EvalMode,
  TrainingMode,
  InputNarrowed,
  InputWidened,
  PreprocessingAssumed,
  SampleRateDiffers,
  TextCut,
  RecordingCut,
  PromptNotChosen,
  ClassesOnCpu,
  PictureNotSaved,
  StillNormalised,
  NotPadded,
  BatchSizeFixed,
  MixedDtypes,
  MovedAttribute,
  MovedConstant,
  BakedDevice,
  DefaultDevice,
  WeightWidened,
  NoQuantizedKernel,
  CostUnknown,
  NotFrozen,
  DtypeCast,
  ValuesClamped,
  Float64,
  Float64Narrowed,
  OwnCpuWork,
  CpuFallback,
  UnsupportedOperator,
  Equivalent,
  Workaround,
  UnusedFlag,
  Tie,
  WrongKernel,
  AsksDevice,
  NanOutput,
  OutputWidened,
  OutputNotSaved,
  OutputClipped,
  StateReset,
  GroupRejected,
  GroupLimited,
  GroupHalved,
  ItemsRunAlone,
  ItemsRedone,
  PlanAbandoned,
  EngineChanged,
  SettingIgnored,
  ContextLimited,
  ChatFormatUnknown,
  SilenceSkipped,
  RepeatsBroken,
  ShapesUnchecked,
  StateNotFollowed,
  NotJudged,
  WorkerRenewed,
  TooLarge,
  CpuFaster,
  TimingNoise,
  TimingDrift,
  DebugBuild,
  BaselineDiffers,
  SpeedNotChecked,
  EmulatorUsed,
  NothingRecorded,
  NoGpu,
  Rosetta,
  VariableSet,
  InputsUnknown,
  ScanOnly,
  UntakenBranch,
  SilentHazard,
  NeedsNewerMacos,
  NotOnMacos,
  PlainMoveFails,
  AlsoDiverges,
  Verified,
};

// As reports spell it: "cpu_fallback". A name from a later release gives nothing.
std::string_view name_of(FindingKind kind);
std::optional<FindingKind> finding_kind_named(std::string_view name);

enum class Severity : uint8_t { Note, Repaired, Warning, Error };

struct Finding {
  FindingKind kind{};
  Severity severity = Severity::Note;
  std::string message;
  std::string where{};
  std::string op{};
  std::string hint{};
  std::optional<double> time_share{};      // Of a call on a real device, copies included.
  std::optional<double> cpu_time_share{};  // Of a call on the CPU, where the device is emulated.
  bool was_requested = false;              // A flag asked for it, and no device did. This stays in the worker.
};

using Findings = std::vector<Finding>;

bool has_kind(const Findings& findings, FindingKind kind);

// Adds the finding unless an equal one is there, as for each layer of a stack.
void add_once(Findings& findings, Finding finding);
void add_new(Findings& findings, const Findings& more);

void add_all(Findings& findings, const Findings& more);
void remove_repeats(Findings& findings);

// That --engine auto has left MLX for this cause.
Finding engine_changed(const Problem& cause, Severity severity);

// A step's failure, with what the step had found until then.
class ErrorWithFindings : public Error {
 public:
  ErrorWithFindings(const Error& error, Findings findings) : Error(error), findings_(std::move(findings)) {}

  const Findings& findings() const { return findings_; }

 private:
  Findings findings_;
};

// Empty for a plain Error.
Findings findings_of(const Error& error);

// Does the work, which adds to `findings`. If it throws an Error, that takes them along.
template <class Work>
auto keeping_findings(Findings& findings, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    add_all(findings, findings_of(error));
    throw ErrorWithFindings(error, findings);
  }
}

}  // namespace mpsrun
