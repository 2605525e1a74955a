#include "engine/mlx/module/host_memory.h"

#include <mlx/transforms.h>

#include <algorithm>
#include <chrono>
#include <cstring>

#include "engine/mlx/module/cuda_copies.h"
#include "engine/mlx/module/devices.h"

namespace mpsrun::lowering {

Arrays input_arrays(const std::vector<void*>& elements, const std::vector<Tensor>& tensors, Target target) {
  if (is_cuda(target)) return copied_to_cuda(elements, tensors);
  Arrays arrays;
  for (size_t i = 0; i < tensors.size(); ++i) arrays.push_back(array_over(elements[i], tensors[i]));
  return arrays;
}

void wait_for(const Arrays& results, Target target) {
  if (is_cuda(target)) {
    // MLX would sleep, and waking takes as long as several kernels. libtorch polls too.
    mx::async_eval(results);
    const auto time_to_sleep = std::chrono::steady_clock::now() + std::chrono::milliseconds(5);
    while (!std::ranges::all_of(results, &Array::is_available) && std::chrono::steady_clock::now() < time_to_sleep) {
    }
  }
  mx::eval(results);
}

void copy_to_host(const Array& result, void* elements, Target target) {
  if (is_cuda(target)) {
    copy_from_cuda(result, elements);
  } else {
    std::memcpy(elements, result.data<char>(), result.nbytes());
  }
}

}  // namespace mpsrun::lowering
