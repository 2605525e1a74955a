#include "generation/backend.h"

#include "base/text.h"
#include "device/host.h"
#include "engine/mlx/device.h"
#include "session/repair.h"

namespace mpsrun {
namespace {

// A flag is unused only if neither has a use for it.
Findings of_both_programs(Findings first, const Findings& second) {
  add_all(first, second);
  Findings both;
  std::ranges::copy_if(first, std::back_inserter(both), [&](const Finding& finding) {
    return finding.kind != FindingKind::UnusedFlag || std::ranges::count(first, finding.message, &Finding::message) > 1;
  });
  return both;
}

}  // namespace

Backend::Backend(const LanguageModel& model, FrozenPrograms frozen, std::shared_ptr<const Device> device,
                 BackendOptions options, const Progress& progress)
    : model_(model),
      frozen_(std::move(frozen)),
      given_device_(std::move(device)),
      options_(std::move(options)),
      progress_(progress) {
  choose_engine();
  try {
    load();
  } catch (const Error& error) {
    if (!mlx_ || !recover_from(error, {})) throw;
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

void Backend::unload() {
  samplers_.reset();
  decoder_.reset();
  encoder_.reset();
  checked_shapes.clear();
  encoded.reset();
}

void Backend::load() {
  unload();
  SessionOptions session = options_.session;
  if (mlx_) session.adapt.policy.fallback = FallbackPolicy::Error;
  if (options_.announce) options_.announce(device());
  decoder_ = std::make_unique<Decoder>(model_, frozen_.decoder, device(), session, progress_);
  if (frozen_.encoder) {
    encoder_ = std::make_unique<Encoder>(*model_.encoder(), *frozen_.encoder, device(), session, progress_);
  }
  samplers_ = std::make_unique<Samplers>(device());
}

void Backend::leave_mlx(const Problem& cause, Severity severity) {
  unload();
  if (mlx_) mlx_->empty_caches();
  mlx_.reset();
  return_free_memory();
  findings_.push_back(engine_changed(cause, severity));
}

bool Backend::find_among(const Suspects& suspects, Route route,
                         const std::function<bool(const Rerun&, std::optional<DecoderCall>)>& look) const {
  const std::optional<Rerun> encoding = suspects.source ? encoder_->rerun_of(*suspects.source, route) : std::nullopt;
  if (encoding && look(*encoding, std::nullopt)) return true;
  return std::ranges::any_of(suspects.calls, [&](const DecoderCall& call) {
    // The last step may have been queued for a token that ended the answer.
    return call.end() <= std::ssize(suspects.tokens) && look(decoder_->rerun_of(call, suspects.tokens, route), call);
  });
}

bool Backend::add_workarounds(const Suspects& suspects) {
  Workarounds& workarounds = options_.session.adapt.workarounds;
  return find_among(suspects, Route::GeneralGraph, [&](const Rerun& rerun, std::optional<DecoderCall> /*call*/) {
    const auto more = next_workarounds(workarounds, rerun);
    if (!more) return false;
    workarounds = *more;
    return was_repaired_ = true;
  });
}

bool Backend::has_plans() const { return (decoder_ && decoder_->has_plans()) || (encoder_ && encoder_->has_plans()); }

bool Backend::recover_from(const Error& error, const Suspects& suspects) {
  const bool is_wrong = error.code() == ExitCode::Mismatch;
  if (is_wrong ? !options_.recovers : error.code() != ExitCode::FailsOnDevice) return false;
  Optimization& level = options_.session.plans.level;
  if (mlx_) {
    const Findings found = findings_of(error);
    const auto refusal = std::ranges::find(found, Severity::Error, &Finding::severity);
    leave_mlx(refusal == found.end() ? error.problem() : Problem{refusal->message, "", refusal->where},
              is_wrong ? Severity::Warning : Severity::Note);
  } else if (is_wrong && options_.session.repair && add_workarounds(suspects)) {
    without_plans_.reset();
  } else if (has_plans()) {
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
  const Findings of_decoder = decoder_ ? decoder_->take_findings() : Findings();
  add_new(findings, encoder_ ? of_both_programs(of_decoder, encoder_->take_findings()) : of_decoder);
  if (const auto finding = std::exchange(without_plans_, std::nullopt)) findings.push_back(*finding);
  return findings;
}

std::optional<std::vector<std::string>> Backend::repair_flags() const {
  if (!was_repaired_) return std::nullopt;
  return flags_for(options_.session.adapt.workarounds);
}

}  // namespace mpsrun
