// A language model on one device, with its caches and its source, which stay there.
#pragma once

#include "generation/device_function.h"
#include "generation/language_model.h"
#include "generation/loop_program.h"

namespace mpsrun {

class Decoder {
 public:
  // The model and the device must outlive it. Throws FailsOnDevice.
  Decoder(const LanguageModel& model, const Program& frozen, const Device& device, SessionOptions options,
          const Progress& progress);

  const Device& device() const { return device_; }
  const AdaptedModel& adapted() const { return program_.adapted(); }

  Precision precision() const;

  int64_t capacity() const { return groups_.empty() ? 0 : groups_.front().front().size(-2); }
  void drop_caches() { groups_.clear(); }

  // The encoder's outputs. Throws BadModelFile if the graph takes others.
  void set_source(std::vector<at::Tensor> source);

  // The next call on the way from `start` to `end`, for the caches and the source that it has.
  DecoderCall next_call(int64_t start, int64_t end) const;

  // Makes the caches as large as the call needs. If it `checks` the copies, it throws Mismatch for a wrong one.
  void make_room_for(const DecoderCall& call, bool checks);

  // From now on there is a beam for each of these, which goes on from the caches of that one.
  void select_beams(const std::vector<int64_t>& parents);

  // Whether a call of this shape has been compiled, and whether it would be queued at once.
  bool has_made(const DecoderCall& call) const { return program_.has_made(call.shape()); }
  bool is_ready_for(const DecoderCall& call) const { return has_made(call) && call.capacity == capacity(); }

  // Both give the logits on the device, without waiting, and throw what the device throws. The second takes ids that
  // are there, and that the host need not know yet.
  at::Tensor start(const DecoderCall& call, const TokenIds& tokens);
  at::Tensor start_with(const DecoderCall& call, const at::Tensor& ids) { return start_group(call, ids, 0); }

  // With one token for each beam. It gives their logits on the CPU.
  at::Tensor step_beams(const DecoderCall& call, const TokenIds& tokens);

  // Throws if any work has failed.
  void wait() { program_.wait(); }

  // Those of one beam, with the first `length` positions, and then zeros. Without a dtype, they keep theirs.
  std::vector<at::Tensor> caches_on_cpu(int64_t beam, int64_t length, int64_t capacity,
                                        std::optional<c10::ScalarType> dtype) const;
  std::vector<at::Tensor> source_on_cpu(std::optional<c10::ScalarType> dtype) const;

  // A call that was made, and whose earlier positions the caches of this beam still hold.
  Rerun rerun_of(const DecoderCall& call, const TokenIds& tokens, Route route, int64_t beam = 0) const;

  bool has_plans() const { return program_.has_plans(); }

  // The steps of the last call's plan, and what that call has queued and copied where MLX computes.
  PlanInfo plan_info() const;

  Findings take_findings() { return program_.take_findings(); }

 private:
  using Caches = std::vector<at::Tensor>;

  at::Tensor upload(const at::Tensor& tensor) const { return make_cache_.upload(tensor); }
  int64_t beams_in_call() const;
  at::Tensor start_group(const DecoderCall& call, const at::Tensor& ids, size_t group);
  void adapt_for(const DecoderCall& call);
  at::Tensor logits_from(const c10::IValue& result, const DecoderCall& call) const;

  const LanguageModel& model_;
  const Device& device_;
  const Progress& progress_;
  LoopProgram program_;
  DeviceFunction make_cache_;
  DeviceFunction grow_cache_;
  DeviceFunction select_rows_;
  Caches cache_forms_;          // One position of each, in the dtype that the device has it in.
  Caches zero_rows_;            // The same, on the device.
  std::vector<Caches> groups_;  // Those of each call of a step: one, unless the graph takes only one beam at a time.
  std::vector<at::Tensor> source_;
  at::Tensor first_row_;
  DecoderCall::Shape last_shape_;
};

}  // namespace mpsrun
