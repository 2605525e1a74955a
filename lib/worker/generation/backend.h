// What computes a generation: the fastest way that has not failed yet.
#pragma once

#include "generation/decoder.h"
#include "generation/encoder.h"
#include "generation/sampler.h"

namespace mpsrun {

struct BackendOptions {
  SessionOptions session;
  bool chooses_engine = false;  // MLX on a GPU, for as long as it takes all of the model and is right.
  bool recovers = true;         // From a wrong result. `diff` is to find it.
  std::function<void(const Device&)> announce{};  // Before any work there, which may be the worker's last.
};

struct FrozenPrograms {
  Program decoder;
  std::optional<Program> encoder{};
};

// The calls of one answer that may hold a wrong operator.
struct Suspects {
  std::shared_ptr<const Source> source{};
  std::vector<DecoderCall> calls{};
  TokenIds tokens{};
};

class Backend {
 public:
  // Throws FailsOnDevice.
  Backend(const LanguageModel& model, FrozenPrograms frozen, std::shared_ptr<const Device> device,
          BackendOptions options, const Progress& progress);

  // False after the next way has failed to load, which nothing can follow.
  bool is_loaded() const { return samplers_ != nullptr; }

  Decoder& decoder() { return *decoder_; }
  const Decoder& decoder() const { return *decoder_; }
  Encoder& encoder() { return *encoder_; }
  Sampler& sampler(const Sampling& sampling) { return (*samplers_)[sampling]; }
  const Device& device() const { return mlx_ ? *mlx_ : *given_device_; }

  // The shapes of call that have matched the CPU since the last change.
  std::set<DecoderCall::Shape> checked_shapes;

  // The source whose keys and values the decoder has.
  std::shared_ptr<const Source> encoded;

  // Makes each of them again for `look`, in their order, until that returns true. Returns whether it has.
  bool find_among(const Suspects& suspects, Route route,
                  const std::function<bool(const Rerun&, std::optional<DecoderCall>)>& look) const;

  // Takes the next way after this error, with empty caches. False if there is none.
  bool recover_from(const Error& error, const Suspects& suspects);

  // What the way that it has taken is worth telling, once that has given a result.
  Findings take_findings();
  std::optional<std::vector<std::string>> repair_flags() const;
  const Workarounds& workarounds() const { return options_.session.adapt.workarounds; }

 private:
  void choose_engine();
  void load();
  void unload();
  void leave_mlx(const Problem& cause, Severity severity);
  bool add_workarounds(const Suspects& suspects);
  bool has_plans() const;

  const LanguageModel& model_;
  FrozenPrograms frozen_;
  std::shared_ptr<const Device> given_device_;
  BackendOptions options_;
  const Progress& progress_;
  std::unique_ptr<Device> mlx_;  // Only if it was chosen here.
  std::unique_ptr<Decoder> decoder_;
  std::unique_ptr<Encoder> encoder_;
  std::unique_ptr<Samplers> samplers_;
  Findings findings_;
  std::optional<Finding> without_plans_;  // True only if the general graph turns out to be right.
  bool was_repaired_ = false;
};

}  // namespace mpsrun
