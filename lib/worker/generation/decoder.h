// A language model on one device, with its caches, which stay there. Each shape of call gets a plan at once, and its
// caller checks the results.
#pragma once

#include "generation/device_function.h"
#include "generation/language_model.h"
#include "session/session.h"

namespace mpsrun {

class Decoder {
 public:
  // The model and the device must outlive it. Throws FailsOnDevice.
  Decoder(const LanguageModel& model, const Program& frozen, const Device& device, SessionOptions options,
          const Progress& progress);

  const Device& device() const { return device_; }
  const AdaptedModel& adapted() const { return session_.runner().adapted(); }

  Precision precision() const;

  int64_t capacity() const { return caches_.empty() ? 0 : caches_.front().size(-2); }
  void drop_caches() { caches_.clear(); }

  // Makes the caches as large as the call needs. If it `checks` the copies, it throws Mismatch for a wrong one.
  void make_room_for(const DecoderCall& call, bool checks);

  // Whether a call of this shape has been compiled, and whether it would be queued at once.
  bool has_made(const DecoderCall& call) const { return plans_.contains(call.shape()); }
  bool is_ready_for(const DecoderCall& call) const { return has_made(call) && call.capacity == capacity(); }

  // Both give the logits on the device, without waiting, and throw what the device throws. The second takes ids that
  // are there, and that the host need not know yet.
  at::Tensor start(const DecoderCall& call, const TokenIds& tokens);
  at::Tensor start_with(const DecoderCall& call, const at::Tensor& ids);

  // Throws if any work has failed.
  void wait();

  // With the first `length` positions, and then zeros. Without a dtype, they keep theirs.
  std::vector<at::Tensor> caches_on_cpu(int64_t length, int64_t capacity, std::optional<c10::ScalarType> dtype) const;

  // A call that was made, and whose earlier positions the caches still hold.
  Rerun rerun_of(const DecoderCall& call, const TokenIds& tokens, Route route) const;

  // Those of the plan that was made last.
  const std::vector<std::string>& plan_steps() const { return plan_steps_; }

  // Those steps, and what the last call has queued and copied where MLX computes.
  PlanInfo plan_info() const;

  Findings take_findings();

 private:
  at::Tensor upload(const at::Tensor& tensor) const { return make_cache_.upload(tensor); }
  at::Tensor make_first_call(const DecoderCall& call, const Stack& arguments);
  std::optional<Plan> try_plan(const Stack& arguments);
  void adapt_for(const DecoderCall& call);
  at::Tensor logits_from(const c10::IValue& result, const DecoderCall& call) const;

  const LanguageModel& model_;
  const Device& device_;
  const Progress& progress_;
  Session session_;
  DeviceFunction make_cache_;
  DeviceFunction grow_cache_;
  std::vector<at::Tensor> cache_forms_;  // One position of each, in the dtype that the device has it in.
  std::vector<at::Tensor> zero_rows_;    // The same, on the device.
  std::vector<at::Tensor> caches_;
  at::Tensor first_row_;
  std::map<DecoderCall::Shape, std::optional<Plan>> plans_;  // None where the general graph serves.
  std::vector<std::string> plan_steps_;
  DecoderCall::Shape last_shape_{};
  Findings findings_;
};

}  // namespace mpsrun
