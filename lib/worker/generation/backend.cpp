#include "generation/backend.h"

#include "base/text.h"
#include "device/host.h"
#include "engine/mlx/device.h"
#include "session/repair.h"

namespace mpsrun {

Backend::Backend(const LanguageModel& model, Program frozen, std::shared_ptr<const Device> device,
                 BackendOptions options, const Sampling& sampling, const Progress& progress)
    : model_(model),
      frozen_(std::move(frozen)),
      given_device_(std::move(device)),
      options_(std::move(options)),
      sampling_(sampling),
      progress_(progress) {
  choose_engine();
  try {
    load();
  } catch (const Error& error) {
    if (!mlx_ || !recover_from(error, {}, {})) throw;
  }
}

void Backend::choose_engine() {
  const bool wants_host = !options_.session.adapt.workarounds.cpu_ops.empty();
  if (!options_.chooses_engine || !given_device_->needs_placement() || wants_host) return;
  try {
    mlx_ = open_mlx(given_device_);
  } catch (const Error& error) {
    leave_mlx(error.problem(), Severity::Note);
  }
}

void Backend::load() {
  sampler_.reset();
  decoder_.reset();
  checked_shapes.clear();
  SessionOptions session = options_.session;
  if (mlx_) session.adapt.policy.fallback = FallbackPolicy::Error;
  if (options_.announce) options_.announce(device());
  decoder_ = std::make_unique<Decoder>(model_, frozen_, device(), session, progress_);
  sampler_ = std::make_unique<Sampler>(sampling_, device());
}

void Backend::leave_mlx(const Problem& cause, Severity severity) {
  sampler_.reset();
  decoder_.reset();
  if (mlx_) mlx_->empty_caches();
  mlx_.reset();
  return_free_memory();
  findings_.push_back(engine_changed(cause, severity));
}

bool Backend::add_workarounds(const std::vector<DecoderCall>& suspects, const TokenIds& tokens) {
  Workarounds& workarounds = options_.session.adapt.workarounds;
  for (const DecoderCall& call : suspects) {
    const auto more = next_workarounds(workarounds, decoder_->rerun_of(call, tokens, Route::GeneralGraph));
    if (!more) continue;
    workarounds = *more;
    return was_repaired_ = true;
  }
  return false;
}

bool Backend::recover_from(const Error& error, const std::vector<DecoderCall>& suspects, const TokenIds& tokens) {
  const bool is_wrong = error.code() == ExitCode::Mismatch;
  if (is_wrong ? !options_.recovers : error.code() != ExitCode::FailsOnDevice) return false;
  Optimization& level = options_.session.plans.level;
  if (mlx_) {
    const Findings found = findings_of(error);
    const auto refusal = std::ranges::find(found, Severity::Error, &Finding::severity);
    leave_mlx(refusal == found.end() ? error.problem() : Problem{refusal->message, "", refusal->where},
              is_wrong ? Severity::Warning : Severity::Note);
  } else if (is_wrong && options_.session.repair && add_workarounds(suspects, tokens)) {
    without_plans_.reset();
  } else if (decoder_ && !decoder_->plan_steps().empty()) {
    level = Optimization::Off;
    without_plans_ = {FindingKind::PlanAbandoned, Severity::Warning,
                      "the model runs without a plan, after: " + error.problem().message};
  } else {
    without_plans_.reset();
    return false;
  }
  load();
  return true;
}

Findings Backend::take_findings() {
  Findings findings = std::exchange(findings_, {});
  if (decoder_) add_new(findings, decoder_->take_findings());
  if (const auto finding = std::exchange(without_plans_, std::nullopt)) findings.push_back(*finding);
  return findings;
}

std::optional<std::vector<std::string>> Backend::repair_flags() const {
  if (!was_repaired_) return std::nullopt;
  return flags_for(options_.session.adapt.workarounds);
}

}  // namespace mpsrun
