// What a fixed file must give before it is kept.
#pragma once

#include "commands/first_steps.h"

namespace mpsrun {

// The device whose repairs are made, and any other on which they are verified.
struct FixDevices {
  std::unique_ptr<Device> mps;  // Or its emulator.
  std::unique_ptr<Device> cuda;

  // With the CPU first.
  std::vector<const Device*> all() const;
};

// The outputs of the programs that generate are judged as a generation judges its encoder's, against float32.
enum class OutputKind : uint8_t { Any, Encoding, Logits };

// It outlives the run's session, and so the weights on the device.
class Verification {
 public:
  Verification(const CheckedRun& run, const Call& call, const FixDevices& devices, const ComparisonOptions& options,
               OutputKind kind = OutputKind::Any);

  // In the dtypes of the fixed file.
  const Stack& inputs() const { return inputs_; }

  // Both throw unless the fixed file gives the right outputs there. Python's have no names.
  void require_right(const Device& device, const std::function<Leaves()>& run_fixed) const;
  void require_right(const Device& device, const std::vector<c10::IValue>& in_order) const;

 private:
  std::vector<LeafComparison> compare(const Leaves& outputs, const Criteria& criteria) const;

  OutputKind kind_;
  Stack inputs_;
  Leaves on_device_;
  Leaves on_cpu_;
  std::shared_ptr<RoundingNoise> noise_;
  std::map<const Device*, Criteria> criteria_;
};

// "forward was reloaded and verified after a plain .to(), on cpu, mps, for x as float32 1x3x224x224 only"
Finding verified(const std::string& what, const FixDevices& devices, const std::vector<ValueInfo>& inputs);

// Those that the fixed file gets in place of the original's, or beside them.
std::map<std::string, std::string> new_extra_files(const Context& context);

}  // namespace mpsrun
