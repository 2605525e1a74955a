// How exact a program's arithmetic is, which sets the tolerance of every comparison.
#pragma once

#include <limits>
#include <map>

#include "device/device.h"
#include "graph/ir/program.h"

namespace mpsrun {

struct Precision {
  std::string name;
  double epsilon = 0;

  static Precision of(c10::ScalarType dtype);

  // What float32 becomes where a device multiplies in TF32.
  Precision with_tf32() const;

  // Half of the significant digits must agree.
  double tolerance() const { return std::sqrt(epsilon); }

  // The relative error that needs no explanation. Halves are summed in float32, and lose only their last place.
  // A step of quantization is rare, and may be a float kernel's fault.
  double rounding() const {
    if (is_quantized()) return of(at::kFloat).rounding();
    return is_coarse() ? epsilon : 32 * epsilon;
  }

  // The relative noise that stands for rounding. In float32 it is far more, since long sums gather errors.
  double noise() const { return is_coarse() ? epsilon : tolerance() / noise_margin; }

  bool is_coarse() const { return epsilon > std::numeric_limits<float>::epsilon(); }
  bool is_quantized() const { return name.ends_with("quantized"); }

  // A value may be off by this many times what the noise does to it.
  static constexpr double noise_margin = 4;
};

inline Precision coarser(const Precision& a, const Precision& b) { return b.epsilon > a.epsilon ? b : a; }

// The coarsest among the weights, the inputs, the graph's casts, quantization and the device's use of TF32.
Precision precision_of(const Program& program, const Stack& inputs, const Device& device);

// The same for each output, among what that output is computed from. A name such as "output.1" stands for all leaves
// under it. Empty if nothing in the program is coarser than float32.
std::map<std::string, Precision> precision_of_outputs(const Program& program, const Stack& inputs,
                                                      const Device& device);

}  // namespace mpsrun
