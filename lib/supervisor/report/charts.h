// A benchmark's charts, as SVG inside HTML. Both have logarithmic axes.
#pragma once

#include "protocol/speed.h"

namespace mpsrun {

// Throughput by batch size, one line for each device and dtype.
std::string sweep_chart(const std::vector<BenchCase>& cases);

// The times of single calls, one box for each case.
std::string distribution_chart(const std::vector<BenchCase>& cases);

}  // namespace mpsrun
