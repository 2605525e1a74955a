// A known fault, in words.
#pragma once

#include "device/mps_rules.h"
#include "protocol/finding.h"

namespace mpsrun {

// That mpsrun has avoided it.
Finding workaround_finding(const mps_rules::MetFault& fault);

// That a plain move may meet it. It is only a note if the linked PyTorch has mended it.
Finding hazard_finding(const mps_rules::MetFault& fault, const std::string& where);

}  // namespace mpsrun
