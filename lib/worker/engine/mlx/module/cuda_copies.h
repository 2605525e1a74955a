// Apple's GPUs share the host's memory. On CUDA, the host's own copy would move an array by a fault for each of its
// pages, which takes longer than a small model does.
#pragma once

#include <cstddef>

namespace mpsrun::lowering {

void copy_to_cuda(const void* host, void* device, size_t bytes);
void copy_from_cuda(const void* device, void* host, size_t bytes);

}  // namespace mpsrun::lowering
